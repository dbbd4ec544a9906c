// This broker's cores and disks.

/** @import { Disk, Shard } from './api.js' */
/** @import { Interval } from './history.js' */
/** @import { Column } from './widgets.js' */
import { h, show } from './dom.js'
import { UNKNOWN, byteRate, bytes, count, microseconds, rate } from './format.js'
import { directory, meter, state, table } from './widgets.js'

/** @param {Interval} recent */
export function showCores(recent) {
  /** @type {Column<Shard>[]} */
  const columns = [
    ['Core', it => h('b', {}, String(it.core))],
    ['Busy', it => (it.isSilent ? state('critical', 'silent') : meter(it.busy))],
    ['Requests', (_, place) => rate(recent.perSecond(it => it.shards[place]?.requests)), 'number'],
    ['Replicas', it => count(it.replicas), 'number'],
    ['Connections', it => count(it.connections), 'number minor'],
    ['Buffers', it => bytes(it.memoryBytes), 'number minor'],
    ['Stalls', it => count(it.stalls), 'number'],
  ]
  show('cores', table('cores', recent.after.shards, columns))
}

/**
 * @param {Interval} recent
 * @param {Interval} long For latencies, since syncs may be rare.
 */
export function showDisks(recent, long) {
  /** @param {Disk} disk */
  const space = ({ state: condition, freeBytes, totalBytes }) => {
    if (condition !== 'online') return state(condition === 'draining' ? 'warning' : 'critical', condition)
    return totalBytes > 0 ? meter(1 - freeBytes / totalBytes) : UNKNOWN
  }
  /** @type {Column<Disk>[]} */
  const columns = [
    ['Directory', it => directory(it.path)],
    ['Used', space],
    ['Free', it => (it.totalBytes > 0 ? bytes(it.freeBytes) : UNKNOWN), 'number minor'],
    ['Writes', (_, place) => byteRate(recent.perSecond(it => it.disks[place]?.writtenBytes)), 'number minor'],
    ['Reads', (_, place) => byteRate(recent.perSecond(it => it.disks[place]?.readBytes)), 'number minor'],
    ['Write p99', (_, place) => microseconds(long.percentile(0.99, it => it.disks[place]?.writeTimes)), 'number'],
    ['Sync p99', (_, place) => microseconds(long.percentile(0.99, it => it.disks[place]?.syncTimes)), 'number minor'],
  ]
  show('disks', table('disks', recent.after.disks, columns))
}
