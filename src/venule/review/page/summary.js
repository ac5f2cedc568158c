// Counts, reasons and histograms. A click on any of them lists exactly the rows that it counts.

const BIN_COUNT = 40;
const MAX_HISTOGRAMS = 50;
const STATUSES = ["failed", "flagged", "ok"];

/** The row filters of the current table, by name. */
function getStatusFilters() {
  const filters = Object.fromEntries(STATUSES.toReversed().map((status) => [status, (row) => getStatus(row) === status]));
  if (table !== images) return { changed: hasPairChanged, ...filters, excluded: exclusions.hasRow };
  const isAccepted = (row) => exclusions.getVerdict(row) === "accepted";
  return { ...filters, excluded: exclusions.hasRow, accepted: isAccepted, corrected: (row) => getCell(row, "corrected") };
}

/** An excluded pair counts as flagged, also where only this browser has the exclusion. */
function getStatus(row) {
  const status = getCell(row, "status");
  return table !== images && status === "ok" && exclusions.hasRow(row) ? "flagged" : status;
}

function drawCounts() {
  const createCount = (status, count) => {
    const text = `${formatCount(count)} ${status || table.name}`;
    return createButton(status, `List the ${text}`, () => showOnly({ status }), text);
  };
  const counts = Object.entries(getStatusFilters()).map(([status, matches]) => [status, table.rows.filter(matches).length]);
  const visible = counts.filter(([status, count]) => count || status === "changed" || STATUSES.includes(status));
  getElement("counts").replaceChildren(createCount("", table.rows.length), ...visible.map((entry) => createCount(...entry)));
}

function drawReasons() {
  const getSeverity = (code) => data.reasons[code]?.severity ?? "flagged";
  const groups = groupRows(table.rows, getReasonCodes).filter(([code]) => code !== "no_scale");
  groups.sort(([first], [second]) => STATUSES.indexOf(getSeverity(first)) - STATUSES.indexOf(getSeverity(second)));
  const buttons = groups.map(([code, rows]) => {
    const count = createElement("b", getSeverity(code) === "ok" ? "hint" : getSeverity(code), formatCount(rows.length));
    return createButton("", `List the rows with ${code}`, () => showOnly({ reason: code }), count, data.reasons[code]?.message ?? code);
  });
  getElement("reasons").replaceChildren(...(buttons.length ? buttons : ["There are none."]));
}

const getBinIndex = (value, low, high) => (value === high ? BIN_COUNT - 1 : Math.floor((BIN_COUNT * (value - low)) / (high - low)));

function formatBin([column, low, high, binIndex]) {
  const edges = [binIndex, binIndex + 1].map((edge) => formatValue(low + ((high - low) * edge) / BIN_COUNT));
  return `${column} ${edges.join(" to ")}`;
}

/** Draws one histogram of `column` for each camera, without the excluded rows. */
function drawHistograms(column) {
  const getSortedValues = (rows) => Float64Array.from(rows, (row) => table.getNumber(row, column)).filter(Number.isFinite).sort();
  const includedRows = table.rows.filter((row) => !exclusions.hasRow(row));
  const allValues = getSortedValues(includedRows);
  const [low, high] = [allValues[0], allValues.at(-1)];
  getElement("axis").replaceChildren(...(allValues.length ? [low, high] : []).map((value) => createElement("span", "", formatValue(value))));
  if (!allValues.length) return getElement("histograms").replaceChildren("Nothing was measured.");
  const cameras = groupRows(includedRows, (row) => [getCamera(row)]);
  const histograms = cameras.slice(0, MAX_HISTOGRAMS).map(([camera, rows]) => {
    const values = getSortedValues(rows);
    const counts = new Array(BIN_COUNT).fill(0);
    for (const value of values) counts[getBinIndex(value, low, high)]++;
    const bars = counts.map((count, binIndex) => {
      const bin = [column, low, high, binIndex];
      const fill = createElement("div", "");
      fill.style.height = count ? `${Math.max(6, (100 * count) / Math.max(...counts))}%` : 0;
      const showBin = () => showOnly({ bin: JSON.stringify(bin), camera: cameras.length > 1 ? camera : "" });
      return Object.assign(createButton("", `${count} with ${formatBin(bin)}`, showBin, fill), { disabled: !count, tabIndex: -1 });
    });
    const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
    const caption = `${formatCount(values.length)} measured` + (values.length ? `, median ${formatValue(median)}` : "");
    return createElement("div", "histogram", createElement("div", "", camera, createElement("div", "hint", caption)), createElement("div", "bars", ...bars));
  });
  getElement("histograms").replaceChildren(...histograms);
}

function drawSummary() {
  drawCounts();
  drawReasons();
  drawHistograms(getMeasureColumn());
}
