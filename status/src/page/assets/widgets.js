// The parts that several sections are made of.

/** @import { Listing } from './api.js' */
/** @import { Child } from './dom.js' */
import { h } from './dom.js'
import { count, percent } from './format.js'
import { href } from './place.js'

/** @typedef {'good' | 'warning' | 'critical' | 'idle'} Tone */

/**
 * A title, what a row has there, and classes: `number` is set to the right, and `minor` is left
 * out on a narrow screen.
 * @template Row
 * @typedef {[title: string, cell: (row: Row, place: number) => Child, classes?: string]} Column
 */

/**
 * @template Row
 * @param {string} label
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 */
export function table(label, rows, columns) {
  const titles = columns.map(([title, , classes]) => h('th', { scope: 'col', class: classes }, title))
  const body = rows.map((row, place) =>
    h('tr', {}, columns.map(([, cell, classes]) => h('td', { class: classes }, cell(row, place)))),
  )
  const head = h('thead', {}, h('tr', {}, titles))
  return h('div.scroll', {}, h('table', { 'aria-label': label }, head, h('tbody', {}, body)))
}

/**
 * @template Row
 * @param {string} list Its name in the address.
 * @param {Listing<Row>} listing
 * @param {Column<Row>[]} columns
 * @param {string} ifEmpty
 */
export function pagedTable(list, listing, columns, ifEmpty) {
  if (listing.count === 0) return h('p.empty', {}, ifEmpty)
  return [table(list, listing.rows, columns), listing.pages > 1 && pager(list, listing)]
}

/**
 * @param {string} list
 * @param {Listing<unknown>} listing
 */
function pager(list, { count: all, page, pages, skipped, rows }) {
  /** @type {[string, number][]} */
  const steps = [['First', 1], ['Previous', Math.max(page - 1, 1)], ['Next', Math.min(page + 1, pages)], ['Last', pages]]
  // One that leads nowhere stays a link, since it may have the focus.
  const links = steps.map(([text, target]) =>
    h('a', { href: href({ [`${list}.page`]: target }), 'aria-disabled': target === page && 'true' }, text),
  )
  const range = `${count(skipped + 1)}–${count(skipped + rows.length)} of ${count(all)}`
  return h('nav.pager', { 'aria-label': `Pages of ${list}` }, h('span', {}, range), links)
}

/**
 * The heading of a topic or group that is open.
 * @param {'topic' | 'group'} kind
 * @param {string} name
 * @param {string} note
 */
export function openedHeader(kind, name, note) {
  const close = h('a', { href: href({ [kind]: null }), 'aria-label': `Close the ${kind}` }, 'Close')
  return h('header', {}, h('h3.name', { title: name }, name), h('p', {}, note), close)
}

/** @param {string} name */
export function topicLink(name) {
  return h('a.name', { href: href({ topic: name, 'partitions.page': null }), title: name }, name)
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const state = (tone, text) => h(`span.state.${tone}`, {}, text)

/** @param {string} path Directories differ at their ends, so a long one loses its start. */
export const directory = path => h('span', { title: path }, path.length > 20 ? `…${path.slice(-18)}` : path)

/** @param {string} text */
export const tag = text => h('span.tag', {}, text)

/** @param {Child} text */
export const quiet = text => h('span.quiet', {}, text)

/** @param {number} others */
export const more = others => others > 0 && quiet(`+${count(others)} more`)

/**
 * A bar, and its share as text.
 * @param {number} share
 * @param {Tone} [tone] By default, a bar that is nearly full warns.
 */
export function meter(share, tone = share >= 0.9 ? 'warning' : 'idle') {
  const filled = h('rect', { width: `${Math.min(share, 1) * 100}%`, height: '100%' })
  return h(`span.meter.${tone}`, {}, h('svg', { 'aria-hidden': 'true' }, filled), h('span', {}, percent(share)))
}
