// The viewer's layers: image files, the shapes drawn over them, and the legend.

const hasCell = (column) => getCell(viewer.row, column) !== "";
const CLASS_LEGEND = [["●", "#ff1846", "Artery"], ["●", "#0a6cff", "Vein"], ["●", "#00e63c", "Crossing"]];

function createZoneLayer(zone, column, isVisible) {
  const getLegend = () => [["◌", "#fff", `Zone ${zone}`], ["─", "#fff", "Trunk in CRAE or CRVE"], ["8.5", "#fff", "Its width, in pixels"]];
  return { name: `Zone ${zone}`, isVisible, requires: column, zone, group: "zone", getColumn: () => !viewer.shapes.trunks && column, getLegend };
}

// `getColumn` names the file to draw, if any. At most one layer of a `group` is visible.
const LAYERS = {
  images: [
    { name: "Image", isVisible: true, requires: "preview", getColumn: () => "preview" },
    { name: "Enhanced", isVisible: true, requires: "enhanced", getColumn: () => "enhanced" },
    {
      name: "Vessels",
      isVisible: true,
      requires: "vessels",
      getColumn: () => (hasCell("artery_vein") ? "artery_vein" : "vessels"),
      getFilter: () => (hasCell("artery_vein") ? "tint-classes" : "tint-vessels"),
      getLegend: () => (hasCell("artery_vein") ? CLASS_LEGEND : [["●", "#00ffe6", "Vessel"]]),
    },
    { name: "Disc", isVisible: true, requires: "disc", getColumn: () => !viewer.shapes.disc && "disc", getFilter: () => "tint-disc", getLegend: () => [["○", "#ffdc00", "Disc"]] },
    { name: "Fovea", isVisible: true, requires: "fovea_x", getLegend: () => [["○", "#fff", "Fovea"]] },
    createZoneLayer("B", "zones", data.isLive),
    createZoneLayer("C", "zones_c", false),
    { name: "Cup", isVisible: false, requires: "cup", getColumn: () => !viewer.shapes.cup && "cup", getFilter: () => "tint-cup", getLegend: () => [["○", "#d9a8ff", "Cup"]] },
    { name: "Probability", isVisible: false, requires: "probability", getColumn: () => "probability", getFilter: () => "tint-vessels" },
  ].filter((layer) => images.hasColumn(layer.requires)),
  pairs: [
    { name: "Earlier", isVisible: false, group: "view", getColumn: () => "earlier" },
    { name: "Later", isVisible: false, group: "view", getColumn: () => "warped" },
    { name: "Flicker", isVisible: false, group: "view", getColumn: () => ["earlier", "warped"] },
    { name: "Change map", isVisible: true, group: "view", getColumn: () => "change_map" }, // The file has its own legend.
  ],
};
const getLayers = () => LAYERS[table.name];
const isLayerVisible = (name) => getLayers().some((layer) => layer.name === name && layer.isVisible);

function setLayerVisible(layer, isVisible) {
  for (const other of getLayers()) if (isVisible && layer.group && other.group === layer.group) other.isVisible = false;
  layer.isVisible = isVisible || layer.group === "view";
  drawLayers();
}

function drawLayers() {
  const toggles = getLayers().map((layer, index) => {
    const input = Object.assign(createElement("input", ""), { type: layer.group === "view" ? "radio" : "checkbox", checked: layer.isVisible });
    input.onchange = () => setLayerVisible(layer, input.checked);
    const title = `Show or hide the layer ${layer.name} (${index + 1})`;
    return Object.assign(createElement("label", "", input, layer.name, createElement("kbd", "", index + 1)), { title });
  });
  getElement("layers").replaceChildren(...toggles);
  const createEntry = ([symbol, colour, text]) => createElement("span", "", Object.assign(createElement("b", "", symbol), { style: `color: ${colour}` }), text);
  const entries = getLayers().flatMap((layer) => (layer.isVisible && layer.getLegend?.()) || []);
  getElement("legend").replaceChildren(...entries.map(createEntry));
  drawLayerImages();
  drawShapes();
  drawVisitLabel();
}

function drawLayerImages() {
  const container = getElement("layer-images");
  const files = getLayers().filter((layer) => layer.isVisible).flatMap((layer) => [layer.getColumn?.() || []].flat().filter(hasCell).map((column) => ({ ...layer, column })));
  // A zone's file is opaque and shows the trunks' widths, so the masks go above it, at low opacity.
  files.sort((first, second) => Boolean(first.getFilter) - Boolean(second.getFilter));
  const loaded = new Map([...container.children].map((element) => [element.getAttribute("src"), element]));
  const elements = files.map(({ column, getFilter }) => {
    const url = viewer.getUrl(column);
    const element = loaded.get(url) ?? createImage(url);
    element.dataset.column = column;
    element.hidden = false;
    element.style.filter = getFilter ? `url(#${getFilter()})` : "";
    element.style.opacity = getFilter && files.some((file) => file.zone) ? 0.2 : "";
    return element;
  });
  container.replaceChildren(...elements);
  container.className = hasCell("artery_vein") && isLayerVisible("Vessels") ? "desaturated" : "";
}

/** `previews` replaces the `disc` or `cup` outline, or the `fovea`, during a drag. */
function drawShapes(previews = {}) {
  const { disc, cup, trunks } = viewer.shapes;
  const zone = getLayers().find((layer) => layer.isVisible && layer.zone)?.zone;
  const savedFovea = hasCell("fovea_x") && ["fovea_x", "fovea_y"].map((column) => table.getNumber(viewer.row, column));
  const parts = { disc: disc?.outline, cup: cup?.outline, fovea: savedFovea, ...previews };
  const shapes = disc && zone ? data.zones[zone].map((radii) => createCircle("zone", disc.centre, radii * disc.radius)) : [];
  for (const { line } of trunks?.[zone] ?? []) shapes.push(createShape("polyline", "trunk", { points: line.join(" ") }));
  shapes.push(...createWidthLabels(trunks?.[zone] ?? []));
  for (const name of ["disc", "cup"]) {
    if (parts[name] && isLayerVisible(capitalise(name))) shapes.push(createShape("polygon", name, { points: parts[name].join(" ") }));
  }
  if (parts.fovea && isLayerVisible("Fovea")) shapes.push(createCircle("fovea", parts.fovea, Math.min(...viewport.imageSize) / 60));
  getElement("shapes").replaceChildren(...shapes);
}

/** Moves each label away from the disc until it overlaps no other, and joins it to its trunk with a line. */
function createWidthLabels(trunks) {
  const pixelSize = viewport.getPixelSize();
  const [labelWidth, labelHeight] = [32 * pixelSize, 16 * pixelSize];
  const positions = [];
  const isOccupied = ([x, y]) => positions.some((other) => Math.abs(other[0] - x) < labelWidth && Math.abs(other[1] - y) < labelHeight);
  return trunks.flatMap(({ labelPoint, width, vesselClass }) => {
    const { centre } = viewer.shapes.disc;
    const direction = labelPoint.map((value, axis) => (value - centre[axis]) / getDistance(labelPoint, centre));
    const getPosition = (offset) => labelPoint.map((value, axis) => value + offset * pixelSize * direction[axis]);
    let offset = 0;
    while (isOccupied(getPosition(offset))) offset += 4;
    const [x, y] = getPosition(offset);
    positions.push([x, y]);
    const leader = createShape("polyline", "leader", { points: `${labelPoint} ${getPosition(Math.max(0, offset - 10))}` });
    return [leader, createShape("text", vesselClass, { x, y }, width.toFixed(1))];
  });
}
