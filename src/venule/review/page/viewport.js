// Panning and zooming, and SVG shapes in the image's own pixel coordinates.

const MAX_ZOOM = 32;

const viewport = {
  element: getElement("viewport"),
  transform: { x: 0, y: 0, zoom: 1 },
  imageSize: [1, 1], // width, height

  setTransform(x, y, zoom) {
    viewport.transform = { x, y, zoom };
    getElement("content").style.transform = `translate(${x}px, ${y}px) scale(${zoom})`;
    getElement("overlay").style.setProperty("--pixel", `${viewport.getPixelSize()}px`);
  },

  fitImage() {
    viewport.setTransform(0, 0, 1);
    drawShapes();
  },

  /** Multiplies the zoom by `factor`. The viewport's point (anchorX, anchorY) does not move. */
  zoomBy(factor, anchorX = viewport.element.clientWidth / 2, anchorY = viewport.element.clientHeight / 2) {
    const { x, y, zoom } = viewport.transform;
    const ratio = Math.min(MAX_ZOOM, zoom * factor) / zoom;
    if (zoom * ratio <= 1) return viewport.fitImage();
    viewport.setTransform(anchorX - (anchorX - x) * ratio, anchorY - (anchorY - y) * ratio, zoom * ratio);
    drawShapes();
  },

  setImageSize(width, height) {
    viewport.imageSize = [width, height];
    getElement("overlay").setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
    const { x, y, zoom } = viewport.transform;
    viewport.setTransform(x, y, zoom);
  },

  /** The size of one screen pixel, in image pixels. */
  getPixelSize() {
    const [width, height] = viewport.imageSize;
    return Math.max(width / viewport.element.clientWidth, height / viewport.element.clientHeight) / viewport.transform.zoom;
  },

  /** The [x, y] of a pointer event, in image pixels. */
  toImagePoint(event) {
    const box = getElement("content").getBoundingClientRect();
    const offsets = [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
    return offsets.map((offset, axis) => offset * viewport.getPixelSize() + (viewport.imageSize[axis] - 1) / 2);
  },
};

function createShape(tag, className, attributes, ...children) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) shape.setAttribute(name, value);
  shape.append(...children);
  return shape;
}

const createCircle = (className, [cx, cy], r) => createShape("circle", className, { cx, cy, r });
const getDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);

viewport.element.onwheel = (event) => {
  event.preventDefault();
  const box = viewport.element.getBoundingClientRect();
  viewport.zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, event.clientX - box.left, event.clientY - box.top);
};
viewport.element.oncontextmenu = (event) => event.preventDefault();
new ResizeObserver(() => viewer.isOpen() && viewport.setImageSize(...viewport.imageSize)).observe(viewport.element);
