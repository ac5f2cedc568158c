// Excluded images. The server stores them in the output directory; a static report stores them in the browser.

const getChecksum = (row) => images.tokens[row].split("-")[0];

const exclusions = {
  storagePrefix: `venule:${data.directoryId}:`,
  localMarks: new Map(), // by row

  /** The verdict of an image, including edits that are still queued. */
  getVerdict(row) {
    const saved = images.getCell(row, "review");
    if (exclusions.localMarks.has(row)) return exclusions.localMarks.get(row) ? "excluded" : saved.replace("excluded", "");
    const pending = editQueue.edits.findLast((edit) => edit.action === "verdict" && edit.key === images.keys[row]);
    return pending ? (pending.isSet ? pending.verdict : "") : saved;
  },

  hasImage: (row) => exclusions.getVerdict(row) === "excluded",
  /** A pair is excluded if either of its images is. */
  hasRow: (row) => (table === images ? exclusions.hasImage(row) : getPairImageRows(row).some(exclusions.hasImage)),

  toggleVerdict(row, verdict) {
    const isSet = exclusions.getVerdict(row) !== verdict;
    if (data.isLive) editQueue.add(row, { action: "verdict", verdict, isSet });
    else exclusions.markLocally([row], isSet);
  },

  /** The name of the image's output files, which survives a moved directory and a changed manifest. */
  getStorageKey(row) {
    const name = images.getCell(row, "preview").replace(/^preview\/|(@venule(-\d+)?)?\.jpg$/g, "");
    return exclusions.storagePrefix + (name || `${images.getCell(row, "path")}\n${images.getCell(row, "frame")}`);
  },

  /** Each image has its own storage item, so that no tab overwrites the marks of another. */
  markLocally(rows, isExcluded) {
    for (const row of rows) exclusions.localMarks.set(row, isExcluded);
    try {
      for (const row of rows) localStorage.setItem(exclusions.getStorageKey(row), JSON.stringify({ isExcluded, version: exclusions.getVersion(row) }));
    } catch {
      notices.set("storage", "This browser does not store the exclusions: save them before you close the page.");
    }
    dispatchEvent(new CustomEvent("rowschange", { detail: [] }));
  },

  /** A mark expires when this changes: when its image is replaced, or reviewed on the server. */
  getVersion: (row) => `${getChecksum(row)}-${images.revisions[row]}`,

  readLocalMarks() {
    const items = new Map(Object.entries(localStorage));
    for (const row of items.size ? images.rows : []) {
      const mark = JSON.parse(items.get(exclusions.getStorageKey(row)) ?? null);
      if (mark?.version === exclusions.getVersion(row)) exclusions.localMarks.set(row, mark.isExcluded);
      else if (mark === true && !images.getCell(row, "review")) exclusions.localMarks.set(row, true); // 0.3.0 stored a boolean.
    }
    // 0.2.0 stored one list of [path, frame] under the page's address.
    const listed = JSON.parse(items.get(`venule:${location.pathname}`) ?? "[]").map(JSON.parse).map(([path, frame]) => ({ path, frame }));
    const isUnmarked = (row) => !items.has(exclusions.getStorageKey(row)) && !images.getCell(row, "review");
    exclusions.markLocally(listed.length ? exclusions.findRows(listed).filter(isUnmarked) : [], true);
  },

  /** A record matches by its preview, or else by its path and frame. One with a checksum must match that too. */
  findRows(records) {
    // A copy of the report shows a renamed image under an alias, which the output directory does not have.
    const getRecordName = ({ preview, path, frame = "" }) => (preview && !preview.startsWith("preview/@") ? preview : `${path}\n${frame}`);
    const identities = new Set(records.map((record) => `${(record.checksum ?? "").split("-")[0]}\n${getRecordName(record)}`));
    const getNames = (row) => [images.getCell(row, "preview"), `${images.getCell(row, "path")}\n${images.getCell(row, "frame")}`];
    const isListed = (row) => ["", getChecksum(row)].some((checksum) => getNames(row).some((name) => identities.has(`${checksum}\n${name}`)));
    return images.rows.filter(isListed);
  },

  downloadCsv() {
    const columns = ["path", "frame", "id", "status", "message", "preview"].filter((column) => images.hasColumn(column));
    const getRecord = (row) => [...columns.map((column) => images.getCell(row, column)), getChecksum(row)];
    const records = images.rows.filter(exclusions.hasImage).map(getRecord);
    const escapeFormula = (text) => (/^[=+\-@\t\r]/.test(text) ? `'${text}` : text);
    const quoteCell = (text) => (/[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
    const text = [[...columns, "checksum"], ...records].map((cells) => cells.map(escapeFormula).map(quoteCell).join(",") + "\r\n").join("");
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    Object.assign(createElement("a", ""), { href, download: "excluded.csv" }).click();
  },

  /** Returns the message for the user. */
  async loadCsv(file) {
    const lines = parseCsv(await file.text());
    const headerIndex = lines.findIndex((cells) => cells.some((text) => text.toLowerCase() === "path"));
    if (headerIndex < 0) return `${file.name} has no column named path.`;
    const toRecord = (cells) => Object.fromEntries(lines[headerIndex].map((name, index) => [name.toLowerCase(), cells[index] ?? ""]));
    const records = lines.slice(headerIndex + 1).map(toRecord).filter((record) => record.path);
    const rows = exclusions.findRows(records);
    try {
      if (data.isLive) updates.apply((await requestJson("exclude", {}, { keys: rows.map((row) => images.keys[row]) })).summaries);
      else exclusions.markLocally(rows, true);
    } catch (error) {
      return `${file.name} was not loaded: ${error.message}.`;
    }
    return `Excluded ${formatCount(rows.filter(exclusions.hasImage).length)} of the ${formatCount(records.length)} images that ${file.name} lists.`;
  },
};

/** Returns the cells of each line. The separator is the character after the heading `path`. */
function parseCsv(text) {
  const separator = /path"?([,;\t])/i.exec(text)?.[1] ?? ",";
  const cellPattern = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r?\\n|$)`, "g");
  const lines = [[]];
  for (const [, quoted, plain, terminator] of text.matchAll(cellPattern)) {
    lines.at(-1).push(quoted?.replaceAll('""', '"') ?? plain.trim());
    if (terminator !== separator) lines.push([]);
  }
  return lines;
}
