// The list of cards, one page at a time. The URL's fragment holds its state, so Back and reload work.

const PAGE_SIZE = 60;
const NO_FILTERS = { search: "", status: "", camera: "", reason: "", bin: "" };
const DEFAULT_STATE = { table: "images", ...NO_FILTERS, order: "", measure: "", page: "0", open: "" };
const QUERY_FIELDS = ["table", "order", ...Object.keys(NO_FILTERS)];
let state = {};
let matchingRows = [];
let focusedIndex = 0; // into matchingRows

const getMeasureColumn = () => state.measure || table.coreColumns.find((column) => table.measureColumns.includes(column)) || "";
const parseField = (name) => JSON.parse(state[name] || "[]");

/** With `historyEntry`, the change is a step that the browser's Back button undoes. */
function setState(changes, historyEntry) {
  const isNewQuery = QUERY_FIELDS.some((name) => name in changes);
  const next = { ...state, ...(isNewQuery && { page: "0" }), ...changes };
  const hash = `#${new URLSearchParams(Object.entries(next).filter(([name, value]) => value !== DEFAULT_STATE[name]))}`;
  if (historyEntry) history.pushState(historyEntry, "", hash);
  else history.replaceState(history.state, "", hash);
  return renderState(isNewQuery);
}

const showOnly = (filters) => setState({ ...NO_FILTERS, ...filters }, "filter");

async function renderState(isNewQuery = false) {
  const previous = state;
  const next = (state = { ...DEFAULT_STATE, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
  const hasChanged = (...names) => names.some((name) => next[name] !== previous[name]);
  if (hasChanged("table")) await selectTable();
  const columns = [getMeasureColumn(), parseField("order")[1], parseField("bin")[0]].filter((column) => column && !table.hasColumn(column));
  if (columns.length) await Promise.all(columns.map((column) => table.loadColumn(column))).catch((error) => notices.set("column", `${capitalise(error.message)}.`));
  for (const name of ["search", "status", "camera", "order"]) {
    if (getElement(name).value !== state[name]) getElement(name).value = state[name];
  }
  getElement("measure").value = getMeasureColumn();
  if (hasChanged("table")) drawSummary();
  else if (hasChanged("measure")) drawHistograms(getMeasureColumn());
  isNewQuery ||= hasChanged(...QUERY_FIELDS);
  if (isNewQuery) filterRows();
  if (isNewQuery || hasChanged("page", "measure")) {
    drawCards();
    scrollTo(0, Math.min(scrollY, getElement("summary").offsetTop + getElement("summary").offsetHeight));
  }
  const openIndex = state.open ? matchingRows.indexOf(table.rowsByKey.get(state.open)) : -1;
  if (openIndex >= 0) viewer.show(matchingRows[(focusedIndex = openIndex)]);
  else if (viewer.isOpen()) {
    viewer.hide();
    focusCard();
  }
}

/** Edits of images change the status of their pairs, so the live page fetches the pairs each time. */
async function selectTable() {
  if (state.table === "pairs" && data.hasPairs) tables.pairs = await requestJson("pairs", {}).then((encoded) => new ResultTable(encoded), () => tables.pairs);
  table = (state.table === "pairs" && tables.pairs) || images;
  getElement("table").value = table.name;
  const available = table.measureColumns.filter((column) => data.isLive || table.hasColumn(column));
  const groups = {
    Core: table.coreColumns.filter((column) => available.includes(column)),
    "From the manifest": table.numericTextColumns.filter((column) => !["id", "frame", "review_note", "camera"].includes(column)),
    Other: available.filter((column) => !table.coreColumns.includes(column)),
  };
  const createGroups = (createOptions) =>
    Object.entries(groups)
      .filter(([, columns]) => columns.length)
      .map(([label, columns]) => Object.assign(createElement("optgroup", "", ...columns.flatMap(createOptions)), { label }));
  const createOrders = (column) => [["lowest", 1], ["highest", -1]].map(([word, sign]) => new Option(`${getShortLabel(column)}: ${word} first`, JSON.stringify([sign, column])));
  const cameras = groupRows(table.rows, (row) => [getCamera(row)]).map(([camera]) => new Option(camera, camera));
  getElement("status").replaceChildren(new Option("Any status", ""), ...Object.keys(getStatusFilters()).map((status) => new Option(status)));
  getElement("camera").replaceChildren(new Option("Any camera", ""), ...cameras);
  getElement("measure").replaceChildren(...createGroups((column) => new Option(getColumnLabel(column), column)));
  getElement("order").replaceChildren(new Option(table === images ? "Worst first" : "Changed first", ""), ...createGroups(createOrders));
}

/**
 * Returns a predicate on rows. A participant's id, or a column and its value, matches exactly.
 * Any other query matches part of a path, a message or another cell that is not a number.
 */
function parseSearch(query) {
  const matchExactly = (column, value) => {
    if (table.texts[column]?.values.includes(value)) return (row) => getCell(row, column) === value;
    return (row) => getCell(row, column).toLowerCase() === value.toLowerCase();
  };
  const matchesId = matchExactly("id", query);
  if (table.rows.some(matchesId)) return matchesId;
  const [, heading, value] = /^(.+?)[\s:=]+(.+)$/.exec(query) ?? [];
  const namedColumn = table.textColumns.find((column) => column.toLowerCase() === heading?.toLowerCase());
  if (namedColumn && namedColumn !== "message") return matchExactly(namedColumn, value);
  const skipped = ["id", ...data.fileColumns, ...table.numericTextColumns];
  const columns = table.textColumns.filter((column) => !skipped.includes(column));
  const text = query.toLowerCase();
  return (row) => columns.some((column) => getCell(row, column).toLowerCase().includes(text));
}

/** Images that have been reviewed come last. */
const getPriority = (row) => table.priorities[row] - (getCell(row, "review") || getCell(row, "corrected") ? 1000 : 0);

function filterRows() {
  const [binColumn, low, high, binIndex] = parseField("bin");
  const predicates = [
    getStatusFilters()[state.status],
    state.camera && ((row) => getCamera(row) === state.camera),
    state.reason && ((row) => getReasonCodes(row).includes(state.reason)),
    binColumn && ((row) => getBinIndex(table.getNumber(row, binColumn), low, high) === binIndex && !exclusions.hasRow(row)),
    state.search.trim() && parseSearch(state.search.trim()),
  ].filter(Boolean);
  const [sign, sortColumn] = parseField("order");
  const sortKeys = table.rows.map((row) => (sortColumn ? sign * table.getNumber(row, sortColumn) : -getPriority(row))).map((key) => (Number.isNaN(key) ? Number.MAX_VALUE : key));
  matchingRows = table.rows.filter((row) => predicates.every((matches) => matches(row))).sort((first, second) => sortKeys[first] - sortKeys[second]);
  focusedIndex = 0;
  const chips = Object.entries({ reason: state.reason, bin: binColumn && formatBin(parseField("bin")) }).filter(([, text]) => text);
  getElement("chips").replaceChildren(...chips.map(([name, text]) => createButton("chip", "Remove this filter", () => setState({ [name]: "" }), `${text} ✕`)));
  getElement("clear-filters").disabled = !predicates.length;
}

const focusCard = (options) => getElement("cards").children[focusedIndex % PAGE_SIZE]?.focus(options);

function drawCards() {
  const start = Number(state.page) * PAGE_SIZE;
  const rows = matchingRows.slice(start, start + PAGE_SIZE);
  const hadFocus = getElement("cards").contains(document.activeElement);
  getElement("cards").replaceChildren(...rows.map((row, offset) => createCard(row, start + offset)));
  if (hadFocus) focusCard({ preventScroll: true });
  getElement("page-range").textContent = rows.length ? `${start + 1} to ${start + rows.length} of ${formatCount(matchingRows.length)}` : "Nothing matches";
  getElement("previous-page").disabled = !start;
  getElement("next-page").disabled = start + PAGE_SIZE >= matchingRows.length;
  getElement("save-exclusions").textContent = `Save ${formatCount(images.rows.filter(exclusions.hasImage).length)} excluded`;
}

function createCard(row, index) {
  const thumbnailPath = getCell(row, "overlay") || getCell(row, "change_map");
  const thumbnail = thumbnailPath ? createImage(getFileUrl(thumbnailPath, table.tokens?.[row]), "lazy") : createElement("div", "placeholder", "No result");
  const directory = (getCell(row, "path") || getCell(row, "after")).split(/[\\/]/).slice(0, -1).join("/");
  const identity = [getCell(row, "id") && `id ${getCell(row, "id")}`, getCell(row, "eye"), directory].filter(Boolean).join(", ");
  const review = table === images ? exclusions.getVerdict(row) || (getCell(row, "corrected") && "corrected") : exclusions.hasRow(row) ? "excluded" : "";
  const column = parseField("bin")[0] ?? parseField("order")[1] ?? getMeasureColumn();
  const value = getCell(row, column) !== "" && `${formatValue(getCell(row, column))} ${getShortLabel(column)}`;
  const [statusClass, statusText] = describeStatus(row);
  const explanation = table === images ? (getStatus(row) === "ok" && !review && table.priorityCauses[row]) : summarisePair(row);
  const lines = [
    ["", getRowLabel(row, getFileName)],
    ["hint", identity],
    [statusClass, [statusText, review !== statusText && review, value].filter(Boolean).join(", ")],
    ["hint", explanation || getCell(row, "message")],
  ];
  const title = `${getRowLabel(row)}\n${getCell(row, "message")}`;
  const card = createButton("card", title, () => moveToIndex(index, true), thumbnail, ...lines.map((line) => createElement("span", ...line)));
  card.dataset.review = review;
  return Object.assign(card, { onfocus: () => (focusedIndex = index) });
}

/** Returns [CSS class, text]. */
const describeStatus = (row) => (table === images ? [getStatus(row), getStatus(row)] : describePairStatus(row));

async function moveToIndex(index, isOpened = viewer.isOpen()) {
  if (!matchingRows.length) return;
  const target = Math.max(0, Math.min(matchingRows.length - 1, index));
  focusedIndex = target;
  const open = isOpened ? table.keys[matchingRows[target]] : "";
  await setState({ page: String(Math.floor(target / PAGE_SIZE)), open }, isOpened && !state.open && "viewer");
  if (!isOpened) focusCard();
}

/** Returns to the page of cards that holds the row that was open last. */
function closeViewer() {
  const { page } = state;
  if (history.state !== "viewer") return setState({ open: "" });
  addEventListener("popstate", () => setState({ page }).then(() => focusCard()), { once: true });
  history.back();
}
