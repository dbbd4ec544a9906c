// Makes elements, and brings the page's own up to date with them. A string only ever becomes text.

/** @typedef {Node | string | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | null | undefined | false>} Attributes */

const SVG_TAGS = new Set(['svg', 'path', 'rect'])

/**
 * @param {string} selector A tag, and any classes, as in `td.number`.
 * @param {Attributes} [attributes]
 * @param {Children} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = '', ...classes] = selector.split('.')
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS('http://www.w3.org/2000/svg', tag)
    : document.createElement(tag)
  if (classes.length > 0) element.setAttribute('class', classes.join(' '))
  for (const [name, value] of Object.entries(attributes)) {
    if (value || value === 0) element.setAttribute(name, visible(String(value)))
  }
  element.append(...nodes(children))
  return element
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id)
  if (!element) throw new Error(`the page has no #${id}`)
  return element
}

/**
 * Changes only what differs, so that the focus, selections and scrolling survive an update.
 * @param {string} id
 * @param {Children} children
 */
export function show(id, ...children) {
  patchChildren(byId(id), nodes(children))
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  const present = [...parent.childNodes]
  for (const extra of present.slice(wanted.length)) extra.remove()
  wanted.forEach((node, place) => {
    const old = present[place]
    if (!old) parent.append(node)
    else if (old.nodeName !== node.nodeName) old.replaceWith(node)
    else if (old instanceof Element && node instanceof Element) patch(old, node)
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue
  })
}

/**
 * @param {Element} element
 * @param {Element} wanted
 */
function patch(element, wanted) {
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name)
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value)
  }
  patchChildren(element, [...wanted.childNodes])
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes)
  if (!child) return []
  return [typeof child === 'string' ? document.createTextNode(visible(child)) : child]
}

/**
 * Spells out control characters and invisible ones, with which one name could pose as another.
 * @param {string} text
 */
function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, it => `\\u{${it.codePointAt(0)?.toString(16)}}`)
}
