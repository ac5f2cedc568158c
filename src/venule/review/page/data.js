"use strict";
// The embedded tables, and the functions that the other scripts share. A `row` is an index into a table.

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);

/** One table of results, stored by column. `encoded` is the output of `encode_table` in page_data.py. */
class ResultTable {
  constructor(encoded) {
    Object.assign(this, encoded);
    this.rows = this.keys.map((_, row) => row);
    this.rowsByKey = new Map(this.keys.map((key, row) => [key, row]));
    this.textColumns = Object.keys(this.texts);
  }

  hasColumn(column) {
    return column in this.texts || column in this.numbers;
  }

  /** Returns a string, a number, or "" for a missing value. */
  getCell(row, column) {
    if (!Object.hasOwn(this.texts, column)) return this.numbers[column]?.[row] ?? "";
    const { values, codes } = this.texts[column];
    const text = values[codes?.[row] ?? row];
    return data.fileColumns.includes(column) ? text.replace("\0", () => this.keys[row]) : text;
  }

  getNumber(row, column) {
    const cell = this.getCell(row, column);
    return cell === "" ? NaN : Number(cell);
  }

  setCell(row, column, value) {
    if (column in this.numbers) this.numbers[column][row] = value ?? null;
    const { values, codes } = this.texts[column] ?? {};
    if (codes) codes[row] = values.push(String(value ?? "")) - 1;
    else if (values) values[row] = String(value ?? "");
  }

  /** The manifest's columns that hold only numbers, and so can be sorted and plotted. */
  get numericTextColumns() {
    const isNumeric = ({ values }) => values.some(Boolean) && values.every((text) => Number.isFinite(Number(text)));
    this.cachedNumericColumns ??= this.textColumns.filter((column) => isNumeric(this.texts[column]));
    return this.cachedNumericColumns;
  }

  /** Fetches a measurement that a large table's page omits. */
  async loadColumn(column) {
    if (this.measureColumns.includes(column) && !this.hasColumn(column)) {
      this.numbers[column] = await requestJson("column", { table: this.name, name: column, generation: data.generation });
    }
  }
}

const tables = Object.fromEntries(Object.entries(data.tables).map(([name, encoded]) => [name, new ResultTable(encoded)]));
const images = tables.images;
let table = images;

const getCell = (row, column) => table.getCell(row, column);
const getCamera = (row) => getCell(row, "camera") || "Camera not named";
const getReasonCodes = (row) => getCell(row, "reasons").split(" ").filter(Boolean);
const getColumnLabel = (column) => data.columns[column]?.label ?? column;
/** Omits the explanation after a colon, and keeps the unit. */
const getShortLabel = (column) => getColumnLabel(column).replace(/: .*?(?= \(|$)/, "");
const formatCount = (count) => count.toLocaleString("en");
const formatValue = (value) => (typeof value === "number" ? String(Number(value.toPrecision(4))) : (value ?? ""));
const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const getFileName = (path) => path.split(/[\\/]/).at(-1);

function getRowLabel(row, formatPath = String) {
  if (table !== images) return [getCell(row, "before"), getCell(row, "after")].filter(Boolean).map(formatPath).join(" → ");
  return formatPath(getCell(row, "path")) + (getCell(row, "frame") && `, frame ${getCell(row, "frame")}`);
}

/** Users' text reaches the document only through this function, as text nodes. */
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function createButton(className, title, onclick, ...children) {
  return Object.assign(createElement("button", className, ...children), { title, onclick });
}

/** `token` identifies the result, so that the browser never shows a cached file of a replaced image. */
const getFileUrl = (path, token) => `./${path.split("/").map(encodeURIComponent).join("/")}${data.isLive ? `?${token ?? ""}` : ""}`;
const createImage = (url, loading = "eager") => Object.assign(new Image(), { alt: "", loading, src: url });

/** Returns [key, rows] entries, the largest group first. `getKeys` may return several keys for a row. */
function groupRows(rows, getKeys) {
  const groups = new Map();
  for (const row of rows) {
    for (const key of getKeys(row)) (groups.get(key) ?? groups.set(key, []).get(key)).push(row);
  }
  return [...groups].sort((first, second) => second[1].length - first[1].length);
}

/** Messages about the whole page, by topic. They are drawn in both the list and the viewer. */
const notices = {
  texts: new Map(),
  dismissed: new Set(),

  /** An empty `text` removes the notice. A dismissed notice stays hidden until its text changes. */
  set(topic, text) {
    if ((notices.texts.get(topic) ?? "") === text) return;
    notices.texts.set(topic, text);
    notices.dismissed.delete(topic);
    notices.draw();
  },

  draw() {
    const visible = [...notices.texts].filter(([topic, text]) => text && !notices.dismissed.has(topic));
    const createNotice = ([topic, text]) => {
      const dismiss = () => notices.dismissed.add(topic) && notices.draw();
      return createElement("p", "", text, createButton("dismiss", "Dismiss this notice", dismiss, "✕"));
    };
    for (const id of ["list-notices", "viewer-notices"]) getElement(id).replaceChildren(...visible.map(createNotice));
  },
};
