// The document that the broker sends. Counters run from the start of its process.

/**
 * @typedef {object} Report
 * @property {NodeFacts} node
 * @property {Problem[]} problems The gravest first.
 * @property {{activeBrokers: number, topics: number, partitions: number, groups: number}} totals
 * @property {Traffic} traffic
 * @property {Requests} requests
 * @property {number[]} boundsUs The upper bounds of every histogram's buckets but the last.
 * @property {Shard[]} shards
 * @property {Disk[]} disks
 * @property {Listing<Broker>} brokers
 * @property {Listing<Move>} moves
 * @property {Listing<Topic>} topics
 * @property {{name: string, partitions: Listing<Partition>} | null} topic The one that is open.
 * @property {Listing<Group>} groups
 * @property {{name: string, offsets: Listing<Offset>} | null} group The one that is open.
 */

/**
 * One page of a list.
 * @template Row
 * @typedef {{count: number, page: number, pages: number, skipped: number, rows: Row[]}} Listing
 */

/**
 * @typedef {{id: number | null, isBroker: boolean, isReady: boolean, version: string,
 *   clusterId: string, controllerId: number | null, startedAtMs: number, uptimeMs: number,
 *   residentBytes: number}} NodeFacts
 *
 * @typedef {{severity: 'critical' | 'warning', text: string, topics: string[],
 *   moreTopics: number}} Problem
 *
 * @typedef {{recordsIn: number, bytesIn: number, bytesOut: number,
 *   replicationBytes: number}} Traffic
 *
 * @typedef {{all: number, produces: number, fetches: number, produceTimes: number[],
 *   produceStages: {name: string, sumUs: number}[]}} Requests
 *
 * @typedef {{core: number, isSilent: boolean, busy: number, requests: number, replicas: number,
 *   connections: number, stalls: number, memoryBytes: number}} Shard
 *
 * @typedef {{path: string, state: 'online' | 'draining' | 'full' | 'offline', totalBytes: number,
 *   freeBytes: number, writtenBytes: number, readBytes: number,
 *   writeTimes: number[], syncTimes: number[]}} Disk
 *
 * @typedef {{id: number, state: 'active' | 'stopping' | 'fenced', standing: string,
 *   rack: string | null, endpoints: string[], leaders: number, replicas: number,
 *   load: {usedBytes: number, totalBytes: number, bytesInPerSecond: number,
 *   bytesOutPerSecond: number} | null}} Broker
 *
 * @typedef {{topic: string, index: number, kind: 'balancer' | 'reassignment' | 'directory',
 *   from: (number | string)[], to: (number | string)[],
 *   progressBytes: [copied: number, all: number] | null}} Move
 *
 * @typedef {'leaderless' | 'under min ISR' | 'under-replicated' | 'in sync'} Condition
 *
 * @typedef {{name: string, partitions: number, replicationFactor: number, condition: Condition,
 *   inCondition: number, leaders: [broker: number, partitions: number][], moreLeaders: number,
 *   sizeBytes: number, traffic: Traffic}} Topic
 *
 * @typedef {{index: number, condition: Condition, leader: number | null, replicas: number[],
 *   isr: number[], minIsr: number, local: {core: number | null, directory: string | null,
 *   startOffset: number, highWatermark: number, sizeBytes: number} | null}} Partition
 *
 * @typedef {{key: string, name: string, state: string, members: number, coordinator: number,
 *   topics: string[], moreTopics: number, lag: number | null}} Group
 *
 * @typedef {{topic: string, index: number, committedOffset: number, lag: number | null}} Offset
 */

const PATIENCE_MS = 10_000

/**
 * @param {string} query
 * @returns {Promise<Report>}
 */
export async function fetchReport(query) {
  const response = await fetch(`page/report?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) })
  if (!response.ok) throw new Error(`HTTP status ${response.status}`)
  return response.json()
}
