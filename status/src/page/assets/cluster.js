// The cluster's brokers, and the partitions that are moving.

/** @import { Broker, Move, Report } from './api.js' */
/** @import { Column } from './widgets.js' */
import { byId, h, show } from './dom.js'
import { UNKNOWN, byteRate, bytes, count } from './format.js'
import { meter, pagedTable, quiet, state, tag, topicLink } from './widgets.js'

/** @type {Record<Broker['state'], import('./widgets.js').Tone>} */
const TONES = { active: 'good', stopping: 'warning', fenced: 'critical' }

/** @param {Report} report */
export function showBrokers({ node, totals, brokers, moves }) {
  /** @param {Broker} broker */
  const name = ({ id, standing }) => [
    h('b', {}, String(id)),
    id === node.id && tag('this one'),
    id === node.controllerId && tag('controller'),
    standing !== 'member' && tag(standing),
  ]
  /** @param {Broker} broker */
  const addresses = ({ endpoints }) => h('span.name.wide', { title: endpoints.join(', ') }, endpoints.join(', '))
  /** @type {Column<Broker>[]} */
  const columns = [
    ['Broker', name],
    ['State', it => state(TONES[it.state], it.state)],
    ['Listeners', addresses, 'minor'],
    ['Rack', it => it.rack ?? quiet(UNKNOWN), 'minor'],
    ['Leads', it => count(it.leaders), 'number'],
    ['Replicas', it => count(it.replicas), 'number'],
    ['In', it => byteRate(it.load?.bytesInPerSecond), 'number minor'],
    ['Out', it => byteRate(it.load?.bytesOutPerSecond), 'number minor'],
    ['Disks used', ({ load }) => (load?.totalBytes ? meter(load.usedBytes / load.totalBytes) : UNKNOWN), 'number minor'],
  ]
  const notes = [
    `${count(totals.activeBrokers)} of ${count(brokers.count)} active`,
    node.controllerId !== null && `node ${node.controllerId} is the controller`,
    moves.count === 0 && 'no moves under way',
  ]
  show('brokers-note', brokers.count > 0 && notes.filter(Boolean).join(' · '))
  show('brokers', pagedTable('brokers', brokers, columns, 'No broker is known yet.'))
}

/** @param {Report} report */
export function showMoves({ moves }) {
  /** @type {Column<Move>[]} */
  const columns = [
    ['Topic', it => topicLink(it.topic)],
    ['Partition', it => String(it.index)],
    ['From', it => it.from.join(', ')],
    ['To', it => it.to.join(', ')],
    ['Kind', it => it.kind, 'minor'],
    ['Copied', ({ progressBytes: it }) => (it ? `${bytes(it[0])} of ${bytes(it[1])}` : UNKNOWN), 'number minor'],
    ['Progress', ({ progressBytes: it }) => (it?.[1] ? meter(Math.min(it[0] / it[1], 1), 'idle') : UNKNOWN), 'number'],
  ]
  byId('moves-section').hidden = moves.count === 0
  show('moves-note', `${count(moves.count)} under way`)
  show('moves', pagedTable('moves', moves, columns, ''))
}
