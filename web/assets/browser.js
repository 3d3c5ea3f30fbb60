// The theme, preferences, the clipboard, files and sound. src/browser.rs is the caller.

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (systemIsDark.matches ? "dark" : "light");
/** For a browser whose storage is turned off. */
const unsaved = new Map();
let speaker;

/** @param {string} name */
export function recall(name) {
  try {
    return localStorage.getItem(name);
  } catch {
    return unsaved.get(name);
  }
}

/** @param {string} name @param {string} value */
export function remember(name, value) {
  try {
    localStorage.setItem(name, value);
  } catch {
    unsaved.set(name, value);
  }
}

function applyTheme() {
  document.documentElement.dataset.theme = recall("theme") || systemTheme();
  dispatchEvent(new Event("themechange"));
}

/** Choosing the system's own theme goes back to following it. */
export function switchTheme() {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  remember("theme", other === systemTheme() ? "" : other);
  applyTheme();
}

export function revealCurrentPage() {
  const link = document.querySelector(".top-bar nav [aria-current]");
  link?.parentElement.scrollTo(link.offsetLeft - (link.parentElement.clientWidth - link.offsetWidth) / 2, 0);
}

/** @param {string} text */
export const copy = async (text) => navigator.clipboard.writeText(text);

/** @param {string} name @param {Uint8Array} bytes */
export function save(name, bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export function chime() {
  if (navigator.userActivation?.hasBeenActive === false) return false;
  speaker ??= new AudioContext();
  [880, 660, 880].forEach((frequency, index) => {
    const start = speaker.currentTime + index * 0.2;
    const [tone, volume] = [new OscillatorNode(speaker, { frequency }), new GainNode(speaker)];
    volume.gain.setValueAtTime(0.3, start).exponentialRampToValueAtTime(0.001, start + 0.4);
    tone.connect(volume).connect(speaker.destination);
    tone.start(start);
    tone.stop(start + 0.4);
  });
  return true;
}

systemIsDark.addEventListener("change", applyTheme);
applyTheme();

/**
 * The file that an input has just been given, as JSON with its name and its bytes in base 64. One that is too long is
 * cut at the end of a line.
 *
 * @param {HTMLInputElement} input
 * @param {number} mostBytes
 */
export async function takeFile(input, mostBytes) {
  const [file] = input.files;
  if (!file) return undefined;
  const is_cut = file.size > mostBytes;
  let bytes = new Uint8Array(await file.slice(0, mostBytes).arrayBuffer());
  // So that choosing the same file again is a change too.
  input.value = "";
  if (is_cut) bytes = bytes.subarray(0, bytes.lastIndexOf(10) + 1);
  const reader = new FileReader();
  await new Promise((resolve) => Object.assign(reader, { onloadend: resolve }).readAsDataURL(new Blob([bytes])));
  return JSON.stringify({ name: file.name, content: reader.result.split(",")[1] ?? "", is_cut });
}
