// The viewer of one image or pair: its identity, status, note and values.

const viewer = {
  row: null,
  detail: null, // the server's description of the open image, once it has arrived
  shapes: {},
  displayedNote: "",
  isLoading: false,
  isDetailOutdated: false,

  isOpen: () => getElement("viewer").open,
  getImageKey: () => (viewer.isOpen() && table === images ? images.keys[viewer.row] : null),
  isEditable: () => data.isLive && table === images,
  canCorrect: () => Boolean(viewer.detail && !viewer.detail.obstacle),
  getUrl: (column) => getFileUrl(getCell(viewer.row, column), table.tokens?.[viewer.row]),

  show(row) {
    getElement("position").textContent = `${focusedIndex + 1} of ${formatCount(matchingRows.length)}`;
    if (row === viewer.row && viewer.isOpen()) return;
    viewer.leaveRow();
    Object.assign(viewer, { row, detail: null, shapes: {} });
    if (!viewer.isOpen()) getElement("viewer").showModal();
    getElement("viewer").focus();
    viewer.draw();
    viewport.fitImage();
    viewer.loadImageSize();
    viewer.loadDetail();
    if (table !== images) pairView.loadSegments();
  },

  hide() {
    viewer.leaveRow();
    tools.current = TOOLS.pan;
    getElement("viewer").close();
  },

  leaveRow() {
    if (data.isLive) editQueue.saveDrafts();
    tools.reset();
    pairView.reset();
  },

  /** The previews may be downscaled, so the size of the coordinate system comes from a mask. */
  async loadImageSize() {
    const { row } = viewer;
    const imageRow = table === images ? row : getPairImageRows(row)[0];
    if (imageRow === undefined || !images.getCell(imageRow, "vessels")) return;
    const mask = createImage(getFileUrl(images.getCell(imageRow, "vessels"), images.tokens[imageRow]));
    await mask.decode().catch(() => {});
    if (row !== viewer.row || !mask.naturalWidth || !viewer.isOpen()) return;
    viewport.setImageSize(mask.naturalWidth, mask.naturalHeight);
    drawShapes();
    pairView.drawSelection();
  },

  /** Measuring is slow, so only one request is in flight, and rows that the user has passed are skipped. */
  async loadDetail() {
    viewer.isDetailOutdated = true;
    if (viewer.isLoading) return;
    viewer.isLoading = true;
    for (let key; viewer.isDetailOutdated && data.isLive && (key = viewer.getImageKey()); ) {
      viewer.isDetailOutdated = false;
      const detail = await requestJson("image", { key }).catch((error) => ({ obstacle: error.message, shapes: {} }));
      if (key !== viewer.getImageKey()) continue;
      Object.assign(viewer, { detail, shapes: detail.shapes });
      if (detail.shapes.size) viewport.setImageSize(...detail.shapes.size);
      if (detail.summary) updates.apply([detail.summary]);
      viewer.draw();
      tools.loadVessels();
    }
    viewer.isLoading = false;
  },

  draw() {
    const { row } = viewer;
    const identity = ["id", "eye", "visit"].filter(hasCell).map((column) => `${column} ${getCell(row, column)}`);
    getElement("name").replaceChildren(getRowLabel(row, getFileName), createElement("div", "hint", identity.join(", ")));
    getElement("name").title = getRowLabel(row);
    const corrected = hasCell("corrected") ? createElement("b", "corrected", ` corrected (${getCell(row, "corrected")})`) : "";
    const change = table === images ? "" : summarisePair(row);
    getElement("row-status").replaceChildren(createElement("b", ...describeStatus(row)), corrected, change && ` (${change})`, " ", getCell(row, "message"));
    viewer.drawEditState();
    viewer.drawValues();
    pairView.draw();
    drawLayers();
  },

  /** Draws all that depends on the queue of edits. Each status and message belongs to one image. */
  drawEditState() {
    const key = viewer.getImageKey();
    const outcome = editQueue.outcomes.get(key);
    const isBlocked = outcome?.status === "Not saved" && !outcome.isRefusal;
    const pendingStatus = editQueue.getPending(key).length && !isBlocked ? "Saving" : editQueue.drafts[key] && "Note not yet saved";
    const status = pendingStatus || outcome?.status || "";
    Object.assign(getElement("save-status"), { textContent: status, className: status === "Not saved" ? "failed" : "hint" });
    const message = outcome?.message || viewer.detail?.obstacle || "";
    Object.assign(getElement("message"), { hidden: !message, textContent: `${capitalise(message)}.` });
    const noteInput = getElement("note");
    noteInput.hidden = !viewer.isEditable();
    if (viewer.isEditable()) viewer.displayedNote = editQueue.getNote(viewer.row);
    if (noteInput.value !== viewer.displayedNote) noteInput.value = viewer.displayedNote;
    drawCommands();
  },

  drawValues() {
    const { row, detail } = viewer;
    const isMeasure = (column) => !table.textColumns.includes(column);
    const getValue = (column) => (detail?.summary && isMeasure(column) ? detail.summary.cells[column] : getCell(row, column)) ?? "";
    const isCompared = detail?.modelCells && hasCell("corrected");
    const createLine = (column) => {
      const text = formatValue(getValue(column));
      const modelText = isCompared && isMeasure(column) ? formatValue(detail.modelCells[column]) : text;
      const error = getValue(column.replace(/(_px|_dd|_df|_um|_pct)?$/, "_se$1"));
      const errorNote = createElement("small", "", error ? ` SE ${Number(error.toPrecision(2))}` : "");
      const valueCell = createElement("td", modelText === text ? "" : "corrected", text || "-", errorNote);
      const modelCell = createElement("td", "hint", modelText === text ? "" : modelText || "-");
      const line = createElement("tr", "", createElement("th", "", getShortLabel(column)), valueCell, modelCell);
      return Object.assign(line, { title: [column, data.columns[column]?.definition].filter(Boolean).join(": ") });
    };
    const coreColumns = table === images ? table.coreColumns.filter((column) => table.measureColumns.includes(column) || getValue(column) !== "") : [];
    const heading = createElement("tr", "hint", createElement("th", ""), createElement("td", "", "Now"), createElement("td", "", "Model"));
    getElement("core-values").replaceChildren(isCompared ? heading : "", ...coreColumns.map(createLine));
    const skipped = ["status", "message", ...data.fileColumns, ...coreColumns];
    const otherColumns = [...table.textColumns, ...table.measureColumns].filter((column) => !skipped.includes(column) && getValue(column) !== "");
    getElement("other-values").replaceChildren(...(getElement("more").open ? otherColumns.map(createLine) : []));
  },
};

getElement("more").ontoggle = () => viewer.drawValues();
getElement("note").onblur = () => editQueue.saveDrafts();
getElement("note").oninput = () => {
  editQueue.setDraft(viewer.row, getElement("note").value, viewer.displayedNote);
  viewer.drawEditState();
};
