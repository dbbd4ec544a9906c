// For all the repository's JavaScript. Its paths are from the root, where .ci/run runs it.

import js from '@eslint/js'
import globals from 'globals'

export default [
  js.configs.recommended,
  { rules: { eqeqeq: ['error', 'always', { null: 'ignore' }], 'prefer-const': 'error' } },
  { files: ['status/**', 'tests/browser/browser.js'], languageOptions: { globals: globals.browser } },
  { files: ['tests/**'], languageOptions: { globals: globals.node } },
  { files: ['tests/clients/**'], languageOptions: { sourceType: 'commonjs' } },
]
