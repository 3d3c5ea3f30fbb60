// Paths are from the repository's root, where `npm run lint` runs the linter.

import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["web/assets/vendor/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTML"].map((property) => ({
          property,
          message: "A provider's text must stay text.",
        })),
      ],
    },
  },
  { files: ["tests/browser/**"], languageOptions: { globals: globals.node } },
];
