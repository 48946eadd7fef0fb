import { createRequire } from "node:module";

// scripts/check-javascript installs the packages there.
const require = createRequire(new URL("../.tools/javascript/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").nodeBuiltin },
    rules: { eqeqeq: "error", "no-shadow": "error", "no-var": "error", "prefer-const": "error" },
  },
  {
    files: ["src/agent/profiles/opencode/plugin.js"],
    languageOptions: { globals: { Bun: "readonly", SETUP: "readonly" } },
  },
];
