// A pair of visits: the verdict on change, the matched segments, and the flicker between the visits.

const FLICKER_INTERVAL_MS = 600;
const VESSEL_CLASSES = { artery: "Arteries", vein: "Veins" };

/** The rows of the pair's earlier and later image in the table of images. */
const getPairImageRows = (row) => table.imageKeys[row].map((key) => images.rowsByKey.get(key)).filter((imageRow) => imageRow !== undefined);
const formatPercent = (value) => `${value <= -0.05 ? "−" : "+"}${Math.abs(value).toFixed(1)}%`;
const formatInterval = (low, high) => `${formatPercent(low)} to ${formatPercent(high)}`;
const hasPairChanged = (row) => getStatus(row) === "ok" && Boolean(getCell(row, "changed") || getCell(row, "changed_segment_count"));

/** Returns [CSS class, text]. */
function describePairStatus(row) {
  if (exclusions.hasRow(row)) return ["excluded", "excluded"];
  if (getStatus(row) !== "ok") return [getStatus(row), getStatus(row)];
  return hasPairChanged(row) ? ["changed", "changed"] : ["ok", "no change detected"];
}

/** Returns what changed, as a phrase for the pair's card. */
function summarisePair(row) {
  if (!hasPairChanged(row)) return "";
  const verdicts = Object.entries(VESSEL_CLASSES).map(([vesselClass, plural]) => [plural.toLowerCase(), getCell(row, `calibre_verdict_${vesselClass}`)]);
  const phrases = verdicts.filter(([, verdict]) => ["narrowed", "widened"].includes(verdict)).map((words) => words.join(" "));
  const segmentCount = getCell(row, "changed_segment_count");
  if (segmentCount) phrases.push(`${segmentCount} segment${segmentCount > 1 ? "s" : ""}`);
  return phrases.join(", ") || getCell(row, "changed").replaceAll(" ", ", ").replaceAll("_", " ");
}

function getVisitName(isLater) {
  const visit = getCell(viewer.row, isLater ? "visit_after" : "visit_before");
  return `${isLater ? "Later" : "Earlier"} visit${visit && `: ${visit}`}`;
}

/** Names the visit on screen, and shows it if the layers flicker. */
function drawVisitLabel() {
  const isLater = isLayerVisible("Flicker") ? pairView.isFlickerOnLater : isLayerVisible("Later");
  Object.assign(getElement("visit-label"), { hidden: !hasCell("warped") || isLayerVisible("Change map"), textContent: getVisitName(isLater) });
  getElement("layer-images").querySelector("[data-column=warped]")?.toggleAttribute("hidden", !isLater);
}

const pairView = {
  segments: [],
  selected: null,
  isFlickerOnLater: false,

  reset: () => Object.assign(pairView, { segments: [], selected: null }),

  async loadSegments() {
    const { row } = viewer;
    const path = getCell(row, "matched_segments");
    const reportError = (error) => notices.set("segments", `The segments were not loaded: ${error.message}.`) ?? [];
    const segments = data.isLive ? path && (await requestJson("segments", { path }).catch(reportError)) : table.segments[row];
    if (table === images || row !== viewer.row) return;
    pairView.segments = segments || [];
    pairView.draw();
  },

  draw() {
    getElement("pair").hidden = table === images || !hasCell("change_map") || exclusions.hasRow(viewer.row);
    if (getElement("pair").hidden) return;
    // `changed` names a measure such as tortuosity_change_vein as tortuosity_vein.
    const changedMeasures = getCell(viewer.row, "changed").split(" ").filter(Boolean).map((name) => name.replace("_", "_change_"));
    const others = changedMeasures.filter((name) => !/^calibre_change_(artery|vein)$/.test(name));
    getElement("change-verdicts").replaceChildren(
      ...Object.entries(VESSEL_CLASSES).map(([vesselClass, plural]) => pairView.createVerdict(`calibre_change_${vesselClass}`, plural, getCell(viewer.row, `calibre_verdict_${vesselClass}`))),
      ...others.map((name) => pairView.createVerdict(name, getColumnLabel(`${name}_pct`).replace(" change (%)", ""), getCell(viewer.row, `${name}_pct`) < 0 ? "decreased" : "increased")),
    );
    const changedCount = getCell(viewer.row, "changed_segment_count");
    const heading = changedCount === "" ? "not tested. Run venule compare again" : `${changedCount || "none"} changed beyond noise`;
    getElement("segments-heading").textContent = `Segments: ${heading}`;
    getElement("segments").replaceChildren(...pairView.segments.map(pairView.createSegmentButton));
    pairView.drawSelection();
  },

  createVerdict(name, subject, verdict) {
    const [change, low, high] = ["", "_low", "_high"].map((part) => table.getNumber(viewer.row, `${name}${part}_pct`));
    if (Number.isNaN(change)) return createElement("p", "", createElement("b", "hint", `${subject}: not measured`));
    const isChanged = verdict && verdict !== "unchanged";
    const heading = createElement("b", isChanged ? "changed" : "", isChanged ? `${subject} ${verdict}` : `${subject}${verdict && ": no change detected"}`);
    const interval = Number.isNaN(low) ? "" : ` (95% interval ${formatInterval(low, high)})`;
    const caveat = !isChanged && low * high > 0 ? ". This is within noise, allowing for the number of measures tested" : "";
    return createElement("p", "", heading, formatPercent(change), interval, caveat);
  },

  createSegmentButton(segment) {
    const { vesselClass, change, low, high, isSignificant } = segment;
    const texts = [vesselClass, formatPercent(change), formatInterval(low, high), isSignificant ? (change < 0 ? "narrowed" : "widened") : ""];
    const title = "Show this segment in both visits. The range is its 95% interval";
    const button = createButton(isSignificant ? "changed" : "", title, () => pairView.select(segment), ...texts.map((text) => createElement("span", "", text)));
    return Object.assign(button, { onpointerenter: () => pairView.drawOutline(segment), onpointerleave: () => pairView.drawOutline() });
  },

  select(segment) {
    pairView.selected = segment;
    pairView.drawSelection();
    getElement("segments").children[pairView.segments.indexOf(segment)]?.scrollIntoView({ block: "nearest" });
  },

  findSegment: (point) => pairView.segments[findNearestPoint(pairView.segments.map((segment) => segment.centreline), point)?.lineIndex],

  describeSegment({ vesselClass, change, low, high, isSignificant }) {
    return `${capitalise(vesselClass)} ${formatPercent(change)} (95% interval ${formatInterval(low, high)})${isSignificant ? "" : ": within noise"}`;
  },

  /** A polygon around the segment that leaves its walls visible. */
  getOutline({ centreline, width }) {
    const getSide = (sign) =>
      centreline.map(([x, y], index) => {
        const [start, end] = [centreline[index - 1] ?? [x, y], centreline[index + 1] ?? [x, y]];
        const scale = (sign * 1.5 * width) / (getDistance(start, end) || 1);
        return [x - (end[1] - start[1]) * scale, y + (end[0] - start[0]) * scale];
      });
    return [...getSide(1), ...getSide(-1).reverse()];
  },

  drawOutline(segment = pairView.selected) {
    getElement("highlight").replaceChildren(segment ? createShape("polygon", "segment-outline", { points: pairView.getOutline(segment).join(" ") }) : "");
    getElement("help").textContent = segment ? pairView.describeSegment(segment) : tools.getHelp();
  },

  /** Shows the selected segment in both visits, side by side. */
  drawSelection() {
    const segment = pairView.selected;
    getElement("segment-detail").hidden = !segment;
    if (!segment) return;
    for (const [index, button] of [...getElement("segments").children].entries()) button.ariaPressed = pairView.segments[index] === segment;
    pairView.drawOutline();
    const outline = pairView.getOutline(segment);
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => [Math.min, Math.max].map((reduce) => reduce(...outline.map((point) => point[axis]))));
    const [width, height] = viewport.imageSize;
    const createCrop = (column) => {
      const image = createShape("image", "", { href: viewer.getUrl(column), x: -0.5, y: -0.5, width, height });
      return createShape("svg", "crop", { viewBox: [left, top, right - left, bottom - top] }, image, createShape("polygon", "", { points: outline.join(" ") }));
    };
    const captions = [false, true].map((isLater) => createElement("span", "hint", getVisitName(isLater)));
    getElement("segment-detail").replaceChildren(createElement("p", "", pairView.describeSegment(segment)), createCrop("earlier"), createCrop("warped"), ...captions);
  },
};

setInterval(() => {
  pairView.isFlickerOnLater = !pairView.isFlickerOnLater;
  if (viewer.isOpen() && isLayerVisible("Flicker")) drawVisitLabel();
}, FLICKER_INTERVAL_MS);
