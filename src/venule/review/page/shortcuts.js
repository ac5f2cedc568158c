// The viewer's commands. One definition gives each its button, its tooltip and its keyboard shortcut.

const hasToolType = (type) => () => tools.getActive().type === type;
const KEY_LABELS = { ArrowLeft: "←", ArrowRight: "→", Escape: "Esc", Delete: "Del" };
const STEP_KEYS = { ArrowLeft: -1, k: -1, ArrowRight: 1, j: 1 };
const SCOPES = {
  tree: { key: "t", title: "Select the whole vessel, from the disc's rim outward" },
  branch: { key: "g", title: "Select from the clicked segment outward" },
  segment: { key: "h", title: "Select only the part between two bifurcations. Holding Shift does the same" },
};

// `keys[0]` is shown on the button. `isVisible` and `isEnabled` default to true.
const COMMANDS = [
  ...Object.values(TOOLS).map((tool) => ({
    id: `tool-${tool.action}`, container: "tools", keys: [tool.key], label: tool.label, title: tool.help,
    run: () => tools.select(tool),
    isVisible: viewer.isEditable, isEnabled: () => tool === TOOLS.pan || viewer.canCorrect(), isPressed: () => tool === tools.current,
  })),
  ...[
    ["undo", "z", "Undo", "Undo the latest edit of this image", () => viewer.detail?.canUndo],
    ["redo", "y", "Redo", "Redo the edit that was undone", () => viewer.detail?.canRedo],
    ["revert", "b", "Revert", "Remove every correction, and return to the model's prediction", () => hasCell("corrected")],
  ].map(([action, key, label, title, isAvailable]) => ({
    id: action, container: "tools", keys: [key], label, title,
    run: () => tools.sendEdit({ action }),
    // While edits are in flight, only the server knows what can be undone.
    isVisible: viewer.isEditable, isEnabled: () => isAvailable() || viewer.isLoading || editQueue.getPending(viewer.getImageKey()).length,
  })),
  ...Object.entries(SCOPES).map(([scope, { key, title }]) => ({
    id: `scope-${scope}`, container: "tool-options", keys: [key], label: capitalise(scope), title,
    run: () => Object.assign(tools, { scope }).drawHover(),
    isVisible: hasToolType("select"), isPressed: () => scope === tools.scope,
  })),
  { id: "thinner", container: "tool-options", keys: ["["], label: "Thinner", title: "Reduce the brush's width", run: () => tools.scaleBrush(0.8), isVisible: hasToolType("brush") },
  { id: "wider", container: "tool-options", keys: ["]"], label: "Wider", title: "Increase the brush's width", run: () => tools.scaleBrush(1.25), isVisible: hasToolType("brush") },
  {
    id: "not-visible", container: "tool-options", keys: ["Delete", "Backspace"], label: "Not visible", title: "Record that this landmark is not visible in the image",
    run: () => tools.sendEdit({ action: tools.current.action, points: [] }), isVisible: hasToolType("landmark"),
  },
  { id: "zoom-in", container: "zoom", keys: ["+", "="], title: "Zoom in", run: () => viewport.zoomBy(1.5) },
  { id: "zoom-out", container: "zoom", keys: ["-"], title: "Zoom out", run: () => viewport.zoomBy(1 / 1.5) },
  { id: "fit", container: "zoom", keys: ["0"], label: "Fit", title: "Show the whole image", run: viewport.fitImage },
  { id: "previous", container: "navigation", keys: ["ArrowLeft", "ArrowUp", "k"], title: "Previous row", run: () => moveToIndex(focusedIndex - 1), cancelsGesture: true },
  { id: "next", container: "navigation", keys: ["ArrowRight", "ArrowDown", "j"], title: "Next row", run: () => moveToIndex(focusedIndex + 1), cancelsGesture: true },
  { id: "close", container: "closing", keys: ["Escape"], label: "Close", title: "Return to the list", run: closeViewer },
  ...[
    ["exclude", "x", "excluded", "Leave this image out of summaries and comparisons", () => table === images],
    ["accept", "c", "accepted", "Confirm this result. A flagged image is then measured", () => viewer.isEditable() && hasCell("preview")],
  ].map(([id, key, verdict, title, isVisible]) => ({
    id, container: "verdicts", keys: [key], label: capitalise(id), title, isVisible,
    run: () => exclusions.toggleVerdict(viewer.row, verdict), isPressed: () => exclusions.getVerdict(viewer.row) === verdict,
  })),
  ...[["L", "Left"], ["R", "Right"]].map(([eye, label]) => ({
    id: `eye-${eye}`, container: "verdicts", keys: [eye.toLowerCase()], label, title: `Record that this is a ${label.toLowerCase()} eye`,
    run: () => tools.sendEdit({ action: "eye", eye }),
    isVisible: viewer.isEditable, isEnabled: viewer.canCorrect, isPressed: () => getCell(viewer.row, "eye") === eye,
  })),
];

const isCommandVisible = (command) => command.isVisible?.() ?? true;
const isCommandEnabled = (command) => isCommandVisible(command) && (!command.isEnabled || Boolean(command.isEnabled()));

function runCommand(command) {
  command.run();
  if (viewer.isOpen()) drawCommands();
}

function createCommandButtons() {
  for (const command of COMMANDS) {
    const keyLabel = KEY_LABELS[command.keys[0]] ?? command.keys[0].toUpperCase();
    const content = command.label ? [command.label, " ", createElement("kbd", "", keyLabel)] : [keyLabel];
    const button = createButton("", `${command.title.replace(/\.$/, "")} (${keyLabel})`, () => runCommand(command), ...content);
    getElement(command.container).append(Object.assign(button, { id: command.id, ariaLabel: command.label ?? command.title }));
  }
}

function drawCommands() {
  for (const command of COMMANDS) {
    const isVisible = isCommandVisible(command);
    Object.assign(getElement(command.id), { hidden: !isVisible, disabled: !isCommandEnabled(command), ariaPressed: isVisible ? command.isPressed?.() : null });
  }
  getElement("help").textContent = tools.getHelp();
  viewport.element.style.cursor = tools.getActive() === TOOLS.pan ? "" : "crosshair";
}

/** Returns whether the key was handled. */
function handleViewerKey(key, event) {
  if (event.target === getElement("note")) {
    if (key === "Enter" || key === "Escape") getElement("viewer").focus();
    return key === "Enter" || key === "Escape";
  }
  if ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y") return false;
  const command = COMMANDS.find(({ keys }) => keys.includes(key === "z" && event.shiftKey ? "y" : key));
  // During a drag, Escape and the keys that leave the image cancel it. All other keys are ignored.
  if (tools.gesture) {
    if (key === "Escape" || command?.cancelsGesture) tools.cancelGesture();
    if (!command?.cancelsGesture) return true;
  }
  const layer = getLayers()[Number(key) - 1];
  if (layer) setLayerVisible(layer, !layer.isVisible);
  else if (key === "n" && viewer.isEditable()) getElement("note").focus();
  else if (command && isCommandEnabled(command)) runCommand(command);
  else return false;
  return true;
}

/** Returns whether the key was handled. */
function handleListKey(key, event) {
  if (event.ctrlKey || event.metaKey || event.target.tagName === "SELECT") return false;
  const isOnCard = event.target.classList.contains("card");
  const columnCount = getComputedStyle(getElement("cards")).gridTemplateColumns.split(" ").length;
  const step = { ...STEP_KEYS, ArrowDown: columnCount, ArrowUp: -columnCount }[key];
  if (event.target === getElement("search")) {
    if (key !== "Enter" && key !== "ArrowDown") return false;
    moveToIndex(0);
  } else if (step) moveToIndex(focusedIndex + (isOnCard ? step : 0));
  else if (key === "x" && isOnCard && table === images) exclusions.toggleVerdict(matchingRows[focusedIndex], "excluded");
  else if (key === "/") getElement("search").focus();
  else return false;
  return true;
}

addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.altKey || event.isComposing) return;
  if (viewer.isOpen() ? handleViewerKey(key, event) : handleListKey(key, event)) event.preventDefault();
});
