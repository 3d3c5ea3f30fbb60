// The SQL editor. src/ui/editor.rs is the caller.

const THEME = {
  "&": { height: "100%", color: "var(--text)", fontSize: "0.8125rem" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--font-code)", lineHeight: "1.6" },
  ".cm-content": { padding: "0.5rem 0", caretColor: "var(--text)" },
  ".cm-gutters": { paddingLeft: "0.375rem", border: "0", background: "none", color: "var(--text-soft)" },
  ".cm-placeholder": { color: "var(--text-soft)" },
  ".cm-tooltip": { border: "1px solid var(--line-strong)", background: "var(--surface)", boxShadow: "var(--shadow)" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--action)", color: "var(--on-fill)" },
  "&:not(.cm-focused) .cm-tooltip-autocomplete": { display: "none" },
  ".cm-lintRange-error": { background: "none", textDecoration: "underline wavy var(--critical)" },
};

/**
 * Left to itself, Chromium would carry the old text's colour over in a style attribute, which the page's policy forbids.
 *
 * @param {InputEvent} event
 * @param {object} view
 */
function typeOverSelection(event, view) {
  // Only Chromium gives a shadow root a selection of its own.
  const chosen = view.root.getSelection?.();
  if (event.inputType !== "insertText" || !event.data || chosen?.type !== "Range") return false;
  // The editor may not have heard of the selection yet, and a long one reaches past the lines that are drawn.
  const anchor = view.posAtDOM(chosen.anchorNode, chosen.anchorOffset);
  const head = view.posAtDOM(chosen.focusNode, chosen.focusOffset);
  if (view.state.selection.main.empty) view.dispatch({ selection: { anchor, head } });
  view.dispatch(view.state.replaceSelection(event.data), { userEvent: "input.type" });
  return true;
}

export class Editor {
  /** It is loaded when first needed, since operators never need it. Each call waits its turn behind that. */
  #ready;
  #isSetting = false;

  /**
   * @param {HTMLElement} container
   * @param {string} label
   * @param {string} hint
   * @param {(text: string) => void} onChange
   * @param {() => void} onRun
   */
  constructor(container, label, hint, onChange, onRun) {
    this.#ready = import("/vendor/codemirror/codemirror.js").then((library) => {
      const { EditorView, tags } = library;
      const colours = library.HighlightStyle.define([
        { tag: tags.keyword, color: "var(--accent)" },
        { tag: tags.string, color: "var(--good)" },
        { tag: [tags.number, tags.bool, tags.null], color: "var(--warning)" },
        { tag: tags.comment, color: "var(--text-soft)", fontStyle: "italic" },
      ]);
      const keys = [
        { key: "Mod-Enter", run: () => (onRun(), true) },
        { key: "Tab", run: library.acceptCompletion },
      ];
      const language = new library.Compartment();
      const extensions = [
        library.keymap.of([...keys, ...library.defaultKeymap, ...library.historyKeymap]),
        [library.history(), library.lineNumbers(), library.bracketMatching(), library.placeholder(hint)],
        [library.autocompletion({ icons: false }), library.syntaxHighlighting(colours), language.of([])],
        [EditorView.theme(THEME), EditorView.lineWrapping],
        EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
        EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          if (docChanged && !this.#isSetting) onChange(state.doc.toString());
        }),
      ];
      // In a shadow root it adds its styles as a sheet, which the content security policy allows.
      const root = container.attachShadow({ mode: "open" });
      return { library, language, view: new EditorView({ parent: root, root, extensions }) };
    });
  }

  /** @param {string} text */
  async setText(text) {
    const { view } = await this.#ready;
    if (text === view.state.doc.toString()) return;
    this.#isSetting = true;
    view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: text } });
    this.#isSetting = false;
  }

  /** @param {string} json Each table's columns, by its name. */
  async setTables(json) {
    const [{ library, language, view }, schema] = [await this.#ready, JSON.parse(json)];
    const sql = library.sql({ dialect: library.PostgreSQL, schema, upperCaseKeywords: true });
    // The library offers a column only after its table's name, and most people write it bare.
    const bareColumns = (context) => {
      const word = context.matchBefore(/[\w.]+/);
      if (!word || word.text.includes(".")) return null;
      const named = Object.keys(schema).filter((table) => context.state.doc.toString().includes(table));
      const labels = new Set(named.flatMap((table) => schema[table]));
      return { from: word.from, options: [...labels].map((label) => ({ label, boost: 1 })) };
    };
    view.dispatch({ effects: language.reconfigure([sql, sql.language.data.of({ autocomplete: bareColumns })]) });
  }

  /** Underlines the word at a place. Line 0 is none. @param {number} line @param {number} column @param {string} message */
  async setMistake(line, column, message) {
    const { library, view } = await this.#ready;
    const marks = [];
    if (line >= 1 && line <= view.state.doc.lines) {
      const row = view.state.doc.line(line);
      const from = row.from + [...row.text].slice(0, Math.max(0, column - 1)).join("").length;
      const to = Math.min(view.state.wordAt(from)?.to ?? from + 1, row.to);
      marks.push({ from, to, message, severity: "error" });
    }
    view.dispatch(library.setDiagnostics(view.state, marks));
  }

  /** Types at the cursor. @param {string} text */
  async insert(text) {
    const { view } = await this.#ready;
    view.dispatch(view.state.replaceSelection(text));
    view.focus();
  }

  async remove() {
    (await this.#ready).view.destroy();
  }
}
