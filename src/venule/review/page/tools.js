// The editing tools. Each pointer gesture becomes one edit, which the server saves and measures.

const OUTLINE_POINT_COUNT = 48;
const MAX_CLICK_MOVEMENT_PX = 5; // on the screen
const MAX_HOVER_DISTANCE = 14 / 1024; // of the FOV's diameter
const BRUSH_LIMITS = [1 / 600, 1 / 25]; // likewise
const OUTLINE_HELP = "Drag the outline (Shift: resize), or its interior to move it. For a new one, drag outward from its centre.";

// `layer` is shown when the tool is selected, so that no edit is invisible.
const TOOLS = {
  pan: { key: "m", label: "Pan", help: "Drag to pan, and scroll to zoom. The right button pans with any tool." },
  swap: { key: "s", label: "Swap", type: "select", layer: "Vessels", help: "Click a vessel to exchange artery and vein in the highlighted part." },
  remove: { key: "d", label: "Remove", type: "select", layer: "Vessels", help: "Click a vessel to remove the highlighted part." },
  artery: { key: "a", label: "Artery", type: "brush", layer: "Vessels", help: "Drag along a missing artery, or along a vein to make it an artery." },
  vein: { key: "v", label: "Vein", type: "brush", layer: "Vessels", help: "Drag along a missing vein, or along an artery to make it a vein." },
  erase: { key: "e", label: "Erase", type: "brush", layer: "Vessels", help: "Drag to erase vessels." },
  disc: { key: "o", label: "Disc", type: "landmark", layer: "Disc", help: OUTLINE_HELP },
  cup: { key: "u", label: "Cup", type: "landmark", layer: "Cup", help: OUTLINE_HELP },
  fovea: { key: "f", label: "Fovea", type: "landmark", layer: "Fovea", help: "Click or drag to place the fovea." },
};
for (const [action, tool] of Object.entries(TOOLS)) tool.action = action;

const tools = {
  current: TOOLS.pan,
  scope: "tree",
  brushFraction: 1 / 150, // of the FOV's diameter
  gesture: null,
  vessels: null, // the segments of the open image: { lines, ranges, detail }
  pointerEvent: null, // the latest one over the viewport

  getActive: () => (viewer.canCorrect() ? tools.current : TOOLS.pan),
  getScope: (event) => (event.shiftKey ? "segment" : tools.scope),
  getBrushWidth: () => viewer.shapes.fovDiameter * tools.brushFraction * (tools.current === TOOLS.erase ? 3 : 1),
  getHelp: () => (table === images ? tools.getActive().help : "Click a segment to see it in both visits. Drag to pan, and scroll to zoom."),
  sendEdit: (edit) => editQueue.add(viewer.row, edit),

  select(tool) {
    tools.current = tool;
    const layer = getLayers().find(({ name }) => name === tool.layer);
    if (layer) setLayerVisible(layer, true);
    drawCommands();
    tools.loadVessels();
  },

  scaleBrush(factor) {
    tools.brushFraction = Math.min(BRUSH_LIMITS[1], Math.max(BRUSH_LIMITS[0], tools.brushFraction * factor));
    tools.drawHover();
  },

  /** On the next image a drag must pan, so only the tools that need a click stay selected. */
  reset() {
    if (tools.current.type !== "select") tools.current = TOOLS.pan;
    Object.assign(tools, { gesture: null, vessels: null });
    getElement("highlight").replaceChildren();
  },

  cancelGesture() {
    tools.gesture = null;
    drawShapes();
    tools.drawHover();
  },

  async loadVessels() {
    const { detail } = viewer;
    tools.drawHover();
    if (tools.getActive().type !== "select" || tools.vessels?.detail === detail) return;
    const vessels = await requestJson("vessels", { key: viewer.getImageKey() }).catch(() => null);
    if (detail !== viewer.detail) return;
    tools.vessels = vessels && { ...vessels, detail };
    tools.drawHover();
  },

  /** Shows what a click or a stroke at the pointer would change. */
  drawHover(event = tools.pointerEvent) {
    if (tools.gesture || !viewer.isOpen()) return;
    const point = event && viewport.toImagePoint(event);
    if (table !== images) return pairView.drawOutline(point ? pairView.findSegment(point) : undefined);
    const { type } = tools.getActive();
    const hit = point && type === "select" && tools.vessels && findNearestPoint(tools.vessels.lines, point);
    const shapes = point && type === "brush" ? [createCircle("brush", point, tools.getBrushWidth() / 2)] : [];
    if (hit) {
      const lines = tools.vessels.lines.slice(...tools.vessels.ranges[hit.lineIndex][tools.getScope(event)]);
      shapes.push(createShape("path", "selection", { d: lines.map((line) => `M${line[0]}L${line.join(" ")}`).join("") }));
    }
    getElement("highlight").replaceChildren(...shapes);
  },
};

/** Returns { lineIndex, point } of the vertex of `lines` nearest to `target`, or null if none is near. */
function findNearestPoint(lines, target) {
  let [nearest, minDistance] = [null, MAX_HOVER_DISTANCE * (viewer.shapes.fovDiameter ?? Math.min(...viewport.imageSize))];
  for (const [lineIndex, line] of lines.entries()) {
    for (const point of line) {
      const distance = getDistance(point, target);
      if (distance < minDistance) [nearest, minDistance] = [{ lineIndex, point }, distance];
    }
  }
  return nearest;
}

/** A gesture has `move(event)`, which previews it, and `finish(event)`, which returns its edit, if any. */
function startGesture(startEvent) {
  const start = viewport.toImagePoint(startEvent);
  const { action, type } = startEvent.button ? TOOLS.pan : tools.getActive();
  if (type === "brush") return startStroke(action, start);
  if (action === "disc" || action === "cup") return startOutlineDrag(action, start, startEvent.shiftKey);
  if (action === "fovea") {
    return { move: (event) => drawShapes({ fovea: viewport.toImagePoint(event) }), finish: (event) => ({ action, points: [viewport.toImagePoint(event)] }) };
  }
  const { x, y, zoom } = viewport.transform;
  const getOffset = (event) => [event.clientX - startEvent.clientX, event.clientY - startEvent.clientY];
  return {
    move: (event) => viewport.setTransform(x + getOffset(event)[0], y + getOffset(event)[1], zoom),
    finish(event) {
      if (Math.hypot(...getOffset(event)) > MAX_CLICK_MOVEMENT_PX) return null;
      if (table !== images) return pairView.select(pairView.findSegment(start) ?? null);
      // The highlighted vertex is sent, so the server selects what the hover showed.
      const point = (tools.vessels && findNearestPoint(tools.vessels.lines, start)?.point) ?? start;
      return type === "select" && { action, points: [point], scope: tools.getScope(event) };
    },
  };
}

function startStroke(action, start) {
  const [points, width] = [[start], tools.getBrushWidth()];
  const line = createShape("polyline", `stroke ${action}`, { style: `--brush: ${width}px` });
  getElement("highlight").replaceChildren(line);
  return {
    move(event) {
      points.push(viewport.toImagePoint(event));
      line.setAttribute("points", points.join(" "));
    },
    finish: () => ({ action, points, width }),
  };
}

/** Reshapes the outline near `start`, moves it if `start` is inside, and otherwise draws a circle about `start`. */
function startOutlineDrag(action, start, isResize) {
  const region = viewer.shapes[action];
  const centre = region?.centre ?? start;
  const getAngle = ([x, y]) => Math.atan2(y - centre[1], x - centre[0]);
  const getAngleBetween = (first, second) => Math.abs(Math.atan2(Math.sin(first - second), Math.cos(first - second)));
  const angles = Array.from({ length: OUTLINE_POINT_COUNT }, (_, index) => (2 * Math.PI * index) / OUTLINE_POINT_COUNT);
  const createPolygon = ([x, y], getRadius) => angles.map((angle) => [x + getRadius(angle) * Math.cos(angle), y + getRadius(angle) * Math.sin(angle)]);
  const getRadius = (angle) => {
    const getError = (point) => getAngleBetween(getAngle(point), angle);
    return getDistance(centre, region.outline.reduce((best, point) => (getError(point) < getError(best) ? point : best)));
  };
  const distanceOutside = region ? getDistance(start, centre) - getRadius(getAngle(start)) : Infinity;

  let getOutline = (point) => createPolygon(start, () => getDistance(point, start));
  if (region && Math.abs(distanceOutside) < Math.min(Math.max(8 * viewport.getPixelSize(), 0.25 * region.radius), 0.5 * region.radius)) {
    const getWeight = (angle) => (isResize ? 1 : Math.exp(-((getAngleBetween(angle, getAngle(start)) / 0.7) ** 2)));
    const getGrowth = (point) => getDistance(point, centre) - getDistance(start, centre);
    getOutline = (point) => createPolygon(centre, (angle) => Math.max(1, getRadius(angle) + getWeight(angle) * getGrowth(point)));
  } else if (distanceOutside < 0) {
    getOutline = (point) => region.outline.map((vertex) => vertex.map((value, axis) => value + point[axis] - start[axis]));
  }
  return {
    move: (event) => drawShapes({ [action]: getOutline(viewport.toImagePoint(event)) }),
    finish(event) {
      const point = viewport.toImagePoint(event);
      return getDistance(point, start) > 2 * viewport.getPixelSize() && { action, points: getOutline(point) };
    },
  };
}

viewport.element.onpointerdown = (event) => {
  viewport.element.setPointerCapture(event.pointerId);
  tools.gesture = startGesture(event);
  tools.gesture.move(event);
};
viewport.element.onpointermove = (event) => {
  tools.pointerEvent = event;
  if (tools.gesture) tools.gesture.move(event);
  else tools.drawHover();
};
viewport.element.onpointerup = (event) => {
  const edit = tools.gesture?.finish(event);
  tools.gesture = null;
  // The preview of an edit stays until the server's result replaces it.
  if (edit) tools.sendEdit(edit);
  else tools.cancelGesture();
};
viewport.element.onpointercancel = tools.cancelGesture;
viewport.element.onpointerleave = () => tools.drawHover((tools.pointerEvent = null));
