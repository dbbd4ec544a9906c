// The cluster's consumer groups, and the offsets of the one that is open.

/** @import { Group, Offset } from './api.js' */
/** @import { Interval } from './history.js' */
/** @import { Column, Tone } from './widgets.js' */
import { h, show } from './dom.js'
import { UNKNOWN, count, counted, rate } from './format.js'
import { href } from './place.js'
import { more, openedHeader, pagedTable, quiet, state, topicLink } from './widgets.js'

/** @type {Record<string, Tone>} Any other state is a step of a rebalance. */
const TONES = { Stable: 'good', Empty: 'idle', Dead: 'idle' }

/** @type {Column<Offset>[]} */
const OFFSET_COLUMNS = [
  ['Topic', it => topicLink(it.topic)],
  ['Partition', it => String(it.index)],
  ['Committed offset', it => count(it.committedOffset), 'number minor'],
  ['Lag', it => lag(it.lag), 'number'],
]

/** @param {Interval} long Lag leaps at every commit, so its trend needs a long interval. */
export function showGroups(long) {
  const { totals, groups, group } = long.after
  /** @type {Column<Group>[]} */
  const columns = [
    ['Group', it => h('a.name', { href: href({ group: it.key, 'offsets.page': null }), title: it.name }, it.name)],
    ['State', it => state(TONES[it.state] ?? 'warning', it.state)],
    ['Members', it => count(it.members), 'number minor'],
    ['Topics', it => [it.topics.map(name => h('span.name.narrow', { title: name }, name)), more(it.moreTopics)], 'minor'],
    ['Coordinator', it => String(it.coordinator), 'number minor'],
    ['Trend', it => trend(it, long), 'number minor'],
    ['Lag', it => lag(it.lag), 'number'],
  ]
  show('groups-note', `${counted(totals.groups, 'group')} · lag is in records`)
  show('groups', pagedTable('groups', groups, columns, totals.groups > 0 ? 'No group matches.' : 'No groups.'))
  show(
    'group',
    group && openedHeader('group', group.name, counted(group.offsets.count, 'committed offset')),
    group && pagedTable('offsets', group.offsets, OFFSET_COLUMNS, 'It has committed nothing.'),
  )
}

/** @param {number | null} records */
function lag(records) {
  return records === null ? quiet('unknown') : h('b', {}, count(records))
}

/**
 * @param {Group} group
 * @param {Interval} interval
 */
function trend({ key, lag }, { before, after }) {
  const earlier = before?.groups.rows.find(it => it.key === key)?.lag
  if (!before || earlier == null || lag === null) return UNKNOWN
  const change = ((lag - earlier) * 1000) / (after.node.uptimeMs - before.node.uptimeMs)
  return Math.abs(change) < 1 ? quiet('steady') : `${change > 0 ? '+' : '−'}${rate(Math.abs(change))}`
}
