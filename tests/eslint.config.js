// Paths are relative to the repository's root, where `npm run lint` runs ESLint.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["*", "!static/", "!tests/", "!benches/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.nodeBuiltin },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
  },
  // Functions handed to Playwright run in the page.
  { files: ["tests/browser/**"], languageOptions: { globals: globals.browser } },
];
