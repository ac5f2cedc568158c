// Communication with the review server: requests, the queue of unsaved edits, and updates from other tabs.

const POLL_INTERVAL_MS = 2000;
const TAB_ID = Math.random().toString(36).slice(2);

/** Throws an Error whose `isRetryable` says whether the same request can succeed later. */
async function requestJson(route, parameters, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const keepalive = body?.action === "note"; // The request then outlives a closed tab.
  const response = await fetch(`./${route}?${new URLSearchParams(parameters)}`, body && { ...post, keepalive }).catch(() => null);
  if (!response || response.status === 403) {
    const message = "the server of this page has stopped. Run venule review again, and open the new address that it prints";
    throw Object.assign(new Error(message), { isRetryable: true });
  }
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.error), { isRetryable: response.status === 503 });
  return result;
}

/** Edits and note drafts that the server has not yet confirmed. They survive a reload and a failed request. */
const editQueue = {
  storageKey: `venule:${data.directoryId}:unsaved`,
  edits: [],
  drafts: {}, // by image key: { note, baseNote, token }
  outcomes: new Map(), // by image key: { status, message } of the latest edit
  isSending: false,

  restore() {
    Object.assign(editQueue, JSON.parse(sessionStorage.getItem(editQueue.storageKey)));
    editQueue.saveDrafts();
  },

  persist: () => sessionStorage.setItem(editQueue.storageKey, JSON.stringify({ edits: editQueue.edits, drafts: editQueue.drafts })),
  getPending: (key) => editQueue.edits.filter((edit) => edit.key === key),

  add(row, edit) {
    const key = images.keys[row];
    editQueue.edits.push({ token: images.tokens[row], ...edit, key, tab: TAB_ID, id: `${TAB_ID}-${performance.now()}-${editQueue.edits.length}` });
    editQueue.outcomes.delete(key);
    editQueue.persist();
    editQueue.flush();
  },

  getNote(row) {
    const key = images.keys[row];
    const unsaved = editQueue.drafts[key] ?? editQueue.getPending(key).findLast((edit) => edit.action === "note");
    return unsaved?.note ?? images.getCell(row, "review_note");
  },

  /** `baseNote` is the text that the user started from, which lets the server detect a conflict. */
  setDraft(row, note, baseNote) {
    const key = images.keys[row];
    editQueue.drafts[key] = { baseNote, token: images.tokens[row], ...editQueue.drafts[key], note };
    editQueue.persist();
  },

  saveDrafts() {
    const drafts = Object.entries(editQueue.drafts).filter(([key]) => images.rowsByKey.has(key));
    editQueue.drafts = {};
    for (const [key, draft] of drafts) editQueue.add(images.rowsByKey.get(key), { action: "note", ...draft });
    editQueue.flush();
  },

  /** Sends the edits in order. One that may succeed later stays queued, with the later edits of its image. */
  async flush() {
    dispatchEvent(new Event("queuechange"));
    if (editQueue.isSending) return;
    editQueue.isSending = true;
    const blockedKeys = new Set();
    for (let edit; (edit = editQueue.edits.find(({ key }) => !blockedKeys.has(key))); ) {
      if (await editQueue.send(edit)) editQueue.edits.splice(editQueue.edits.indexOf(edit), 1);
      else blockedKeys.add(edit.key);
      editQueue.persist();
      dispatchEvent(new Event("queuechange"));
    }
    editQueue.isSending = false;
    const names = [...blockedKeys].join(", ");
    notices.set("unsaved", names && `The latest edits of ${names} are not saved. This tab keeps them and tries again: leave it open.`);
  },

  /** Returns whether the edit can leave the queue. */
  async send(edit) {
    const { key } = edit;
    try {
      const { summaries, message } = await requestJson("edit", {}, edit);
      // A refusal stays visible when a later edit, queued before it, succeeds.
      if (!editQueue.outcomes.get(key)?.isRefusal) editQueue.outcomes.set(key, { status: "Saved", message });
      updates.apply(summaries);
      return true;
    } catch (error) {
      const message = edit.action === "note" && !error.isRetryable ? `${error.message}. The note was: ${edit.note}` : error.message;
      editQueue.outcomes.set(key, { status: "Not saved", message, isRefusal: !error.isRetryable });
      if (viewer.getImageKey() !== key && !error.isRetryable) notices.set(`edit:${key}`, `An edit of ${key} was not saved: ${message}.`);
      else if (!error.isRetryable) viewer.loadDetail();
      return !error.isRetryable;
    }
  },
};

/** The changes that other tabs and other commands have made since the page was generated. */
const updates = {
  seenCount: 0,

  async poll() {
    try {
      updates.receive(await requestJson("updates", { since: updates.seenCount }));
      notices.set("server", "");
    } catch (error) {
      notices.set("server", `${capitalise(error.message)}.`);
    }
    if (editQueue.edits.length) editQueue.flush();
    setTimeout(updates.poll, POLL_INTERVAL_MS);
  },

  receive({ summaries, updateCount, generation, tableError }) {
    updates.seenCount = updateCount;
    updates.apply(summaries);
    notices.set("table", tableError ? `Edits are saved, but are not yet in results.csv: ${tableError}.` : "");
    notices.set("outdated", generation === data.generation ? "" : "The results have changed since this page was opened: reload it.");
  },

  /** Copies each { key, revision, token, cells } into the table of images, unless the table has a later revision. */
  apply(summaries) {
    const keys = [];
    for (const { key, revision, token, cells } of summaries) {
      const row = images.rowsByKey.get(key);
      if (row === undefined || revision < images.revisions[row]) continue;
      if (revision === images.revisions[row] && token === images.tokens[row]) continue;
      const columns = [...images.textColumns, ...Object.keys(images.numbers)].filter((column) => !images.carriedColumns.includes(column));
      for (const column of columns) images.setCell(row, column, cells[column]);
      images.revisions[row] = revision;
      images.tokens[row] = token;
      keys.push(key);
    }
    if (keys.length) dispatchEvent(new CustomEvent("rowschange", { detail: keys }));
  },
};
