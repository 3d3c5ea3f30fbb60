// Where unsent forms are kept. src/ui/drafts.rs is the caller.

const STORAGE_KEY = "drafts";

/** @typedef {{ isStored: boolean, fields: Map<string, string> }} Form */

/** @type {?string} */
let owner = null;
/** @type {Map<string, Form>} */
let forms = new Map();

function store() {
  const stored = [...forms].filter(([, { isStored }]) => isStored).map(([form, { fields }]) => [form, [...fields]]);
  try {
    if (stored.length > 0) sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ owner, stored }));
    else sessionStorage.removeItem(STORAGE_KEY);
  } catch {
    // With storage full or turned off, a draft lasts until a reload.
  }
}

/** Drops whatever another user left. @param {string} username */
export function claimDrafts(username) {
  if (owner !== username) {
    forms = new Map();
    try {
      const left = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
      if (left?.owner === username)
        left.stored.forEach(([form, fields]) => forms.set(form, { isStored: true, fields: new Map(fields) }));
    } catch {
      // There is nothing to restore.
    }
  }
  owner = username;
  store();
}

export function clearStoredDrafts() {
  try {
    sessionStorage.removeItem(STORAGE_KEY);
  } catch {
    // Storage is turned off, so it holds none.
  }
}

export function clearDrafts() {
  [owner, forms] = [null, new Map()];
  clearStoredDrafts();
}

/** @param {string} form @param {string} field */
export const readDraft = (form, field) => forms.get(form)?.fields.get(field);

/** @param {string} form @param {string} field @param {string | undefined} json @param {boolean} isStored */
export function writeDraft(form, field, json, isStored) {
  if (owner === null) return;
  const fields = forms.get(form)?.fields ?? new Map();
  if (json === undefined) fields.delete(field);
  else fields.set(field, json);
  if (fields.size > 0) forms.set(form, { isStored, fields });
  else forms.delete(form);
  if (isStored) store();
}

/** @param {string} form */
export function forgetDraft(form) {
  const wasStored = forms.get(form)?.isStored;
  forms.delete(form);
  if (wasStored) store();
}
