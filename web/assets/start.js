import start from "/dashboard.js";

try {
  await start({ module_or_path: "/dashboard_bg.wasm" });
} catch (error) {
  document.querySelector("#splash p")?.replaceChildren(`CityPro could not start: ${error}`);
  throw error;
}
