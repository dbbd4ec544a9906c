// The top of the page: which node this is, and what is wrong.

/** @import { Report } from './api.js' */
/** @import { Child } from './dom.js' */
import { byId, h, show } from './dom.js'
import { bytes, counted, duration, timeOfDay } from './format.js'
import { more, quiet, topicLink } from './widgets.js'

const LABELS = { good: 'Healthy', warning: 'Warning', critical: 'Critical' }

/** @param {Report} report */
export function showSummary({ node, problems, totals }) {
  const name = `${node.isBroker ? 'Broker' : 'Controller'} ${node.id ?? ''}`
  show('name', name)
  document.title = `${problems.length > 0 ? `(${problems.length}) ` : ''}${name} · shardlog`
  const facts = {
    Cluster: node.clusterId,
    Version: node.version,
    Up: duration(node.uptimeMs),
    Memory: bytes(node.residentBytes),
  }
  const known = Object.entries(facts).filter(([, value]) => value)
  show('facts', known.map(([term, value]) => h('div', {}, h('dt', {}, term), h('dd', {}, value))))

  const lines = problems.map(({ severity, text, topics, moreTopics }) =>
    line(severity, text, topics.map(topicLink), more(moreTopics)),
  )
  const allWell = `${counted(totals.activeBrokers, 'broker')} active, ${counted(totals.partitions, 'partition')} in sync.`
  show('problems', lines.length > 0 ? lines : line('good', allWell))
  byId('figures').classList.remove('stale')
}

/**
 * @param {unknown} error
 * @param {number | undefined} answeredAtMs
 */
export function showUnreachable(error, answeredAtMs) {
  const cause = error instanceof Error ? error.message : String(error)
  const age = answeredAtMs !== undefined && `The figures below are from ${timeOfDay(answeredAtMs)}.`
  show('problems', line('critical', 'This node does not answer. Trying again.', age && h('span', {}, age), quiet(cause)))
  document.title = 'No answer · shardlog'
  byId('figures').classList.add('stale')
}

/**
 * @param {keyof typeof LABELS} tone
 * @param {string} text
 * @param {Child[]} details
 */
function line(tone, text, ...details) {
  return h(`li.${tone}`, {}, h(`b.state.${tone}`, {}, LABELS[tone]), h('div', {}, h('span', {}, text), details))
}
