// Start-up: connects the controls and events, and draws the page.

/** `.venule/table.js` calls this with the checksum of the current results.csv. Stored output directories use this name. */
function tableIs(checksum) {
  if (checksum !== data.tableChecksum) notices.set("outdated", "This page is older than its table: run venule report again.");
}

function handleRowsChange({ detail: keys }) {
  if (!state.table) return;
  drawSummary();
  drawCards();
  if (!viewer.isOpen()) return;
  if (!tools.gesture) viewer.draw();
  const isDetailCurrent = ({ revision, token }) => revision === images.revisions[viewer.row] && token === images.tokens[viewer.row];
  if (keys.includes(viewer.getImageKey()) && !isDetailCurrent(viewer.detail?.summary ?? {})) viewer.loadDetail();
}

function handleQueueChange() {
  if (!viewer.isOpen()) return;
  viewer.drawEditState();
  if (!editQueue.edits.length && !viewer.isLoading && !tools.gesture) tools.cancelGesture(); // removes a refused edit's preview
}

getElement("title").textContent = data.title;
getElement("table").append(new Option("images"), new Option("pairs"));
getElement("table").hidden = !(tables.pairs || data.hasPairs);
getElement("table").onchange = ({ target }) => setState({ ...DEFAULT_STATE, table: target.value }, "filter");
for (const name of ["status", "camera", "order", "measure"]) getElement(name).onchange = ({ target }) => setState({ [name]: target.value });
getElement("search").oninput = ({ target }) => setState({ search: target.value });
getElement("clear-filters").onclick = () => showOnly({});
getElement("previous-page").onclick = () => moveToIndex((Number(state.page) - 1) * PAGE_SIZE);
getElement("next-page").onclick = () => moveToIndex((Number(state.page) + 1) * PAGE_SIZE);
getElement("save-exclusions").onclick = exclusions.downloadCsv;
getElement("load-exclusions").onclick = () => getElement("exclusions-file").click();
getElement("exclusions-file").onchange = async ({ target }) => {
  notices.set("load", "");
  notices.set("load", await exclusions.loadCsv(target.files[0]));
  target.value = "";
};
getElement("viewer").tabIndex = -1;
createCommandButtons();
addEventListener("rowschange", handleRowsChange);
addEventListener("queuechange", handleQueueChange);
addEventListener("popstate", () => renderState());

if (data.isLive) {
  updates.receive(JSON.parse(getElement("updates").textContent));
  editQueue.restore();
  setTimeout(updates.poll, POLL_INTERVAL_MS);
  addEventListener("pagehide", editQueue.saveDrafts);
  addEventListener("beforeunload", (event) => editQueue.edits.length && event.preventDefault());
} else {
  if (data.tableChecksum) document.head.append(Object.assign(createElement("script", ""), { src: "./.venule/table.js" }));
  addEventListener("storage", exclusions.readLocalMarks);
  try {
    exclusions.readLocalMarks();
  } catch {} // A browser may deny storage to a page on disk.
}
renderState();
