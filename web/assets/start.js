import start from "/dashboard.js";

/** Put in the page, so that an icon needs no request, and is still drawn while the server is away. */
async function loadIcons() {
  const sheet = new DOMParser().parseFromString(await (await fetch("/icons.svg")).text(), "image/svg+xml");
  sheet.querySelectorAll("symbol").forEach((symbol) => (symbol.id = `icon-${symbol.id}`));
  sheet.documentElement.setAttribute("hidden", "");
  document.body.append(sheet.documentElement);
}

try {
  await Promise.all([loadIcons(), start({ module_or_path: "/dashboard_bg.wasm" })]);
} catch (error) {
  document.querySelector("#splash p")?.replaceChildren(`CityPro could not start: ${error}`);
  throw error;
}
