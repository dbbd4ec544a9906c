// The topics, and the partitions of the one that is open.

/** @import { Condition, Partition, Topic, Traffic } from './api.js' */
/** @import { Interval } from './history.js' */
/** @import { Column, Tone } from './widgets.js' */
import { h, show } from './dom.js'
import { UNKNOWN, byteRate, bytes, count, counted, rate } from './format.js'
import { directory, more, openedHeader, pagedTable, quiet, state, topicLink } from './widgets.js'

/** @type {Record<Condition, Tone>} */
const TONES = { leaderless: 'critical', 'under min ISR': 'critical', 'under-replicated': 'warning', 'in sync': 'good' }

/** @type {Column<Partition>[]} */
const PARTITION_COLUMNS = [
  ['Partition', it => h('b', {}, String(it.index))],
  ['State', it => state(TONES[it.condition], it.condition)],
  ['Leader', it => String(it.leader ?? UNKNOWN)],
  ['Replicas', ({ replicas, isr }) => replicas.map(id => replica(id, isr.includes(id)))],
  ['In sync', it => [`${it.isr.length} of ${it.replicas.length} `, quiet(`min ${it.minIsr}`)], 'minor'],
  ['Core', it => String(it.local?.core ?? UNKNOWN), 'minor'],
  ['Directory', it => (it.local?.directory ? directory(it.local.directory) : UNKNOWN), 'minor'],
  ['First offset', it => count(it.local?.startOffset), 'number minor'],
  ['High watermark', it => count(it.local?.highWatermark), 'number minor'],
  ['Size', it => bytes(it.local?.sizeBytes), 'number minor'],
]

/** @param {Interval} recent */
export function showTopics(recent) {
  const { totals, topics, topic } = recent.after
  /** @type {(topic: Topic, counter: keyof Traffic) => number | null} */
  const perSecond = ({ name }, counter) =>
    recent.perSecond(report => report.topics.rows.find(it => it.name === name)?.traffic[counter])
  /** @type {Column<Topic>[]} */
  const columns = [
    ['Topic', it => topicLink(it.name)],
    ['State', condition],
    ['Partitions', it => count(it.partitions), 'number minor'],
    ['Replicas', it => count(it.replicationFactor), 'number minor'],
    ['Leaders', leaders, 'minor'],
    ['Records in', it => rate(perSecond(it, 'recordsIn')), 'number minor'],
    ['In', it => byteRate(perSecond(it, 'bytesIn')), 'number minor'],
    ['Out', it => byteRate(perSecond(it, 'bytesOut')), 'number minor'],
    ['Size', it => bytes(it.sizeBytes), 'number minor'],
  ]
  const size = `${counted(totals.topics, 'topic')}, ${counted(totals.partitions, 'partition')}`
  show('topics-note', `${size} · traffic and sizes are this broker’s`)
  show('topics', pagedTable('topics', topics, columns, totals.topics > 0 ? 'No topic matches.' : 'No topics.'))
  show(
    'topic',
    topic && openedHeader('topic', topic.name, counted(topic.partitions.count, 'partition')),
    topic && pagedTable('partitions', topic.partitions, PARTITION_COLUMNS, 'No partitions.'),
  )
}

/** @param {Topic} topic */
function condition({ condition, inCondition }) {
  return state(TONES[condition], condition === 'in sync' ? condition : `${count(inCondition)} ${condition}`)
}

/** @param {Topic} topic */
function leaders({ leaders, moreLeaders }) {
  const shares = leaders.map(([id, led]) =>
    h('span.share', { title: `Broker ${id} leads ${count(led)}` }, h('span.id', {}, String(id)), quiet(`×${count(led)}`)),
  )
  return leaders.length > 0 ? [shares, more(moreLeaders)] : UNKNOWN
}

/**
 * @param {number} id
 * @param {boolean} isInSync
 */
function replica(id, isInSync) {
  return isInSync ? h('span.id', {}, String(id)) : h('s.id.critical', { title: 'Out of sync' }, String(id))
}
