// What the reader has chosen to see. It is kept in the address, and sent to the broker as it is.

/** @typedef {Record<string, string | number | null>} Changes Null removes a key. */

export const place = () => new URLSearchParams(location.hash.slice(1))

/**
 * The address of this page with some changes.
 * @param {Changes} changes
 */
export function href(changes) {
  const next = place()
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || value === '') next.delete(key)
    else next.set(key, String(value))
  }
  // An empty fragment would scroll to the top.
  return `#${next.toString() || '&'}`
}
