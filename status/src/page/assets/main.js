// Polls the broker, and follows what the reader chooses.

/** @import { Report } from './api.js' */
import { fetchReport } from './api.js'
import { Charts } from './charts.js'
import { showBrokers, showMoves } from './cluster.js'
import { byId, show } from './dom.js'
import { timeOfDay } from './format.js'
import { showGroups } from './groups.js'
import { History } from './history.js'
import { showCores, showDisks } from './node.js'
import { href, place } from './place.js'
import { showSummary, showUnreachable } from './summary.js'
import { showTopics } from './topics.js'

const POLL_MS = 2_000
/** Rates need a second report, so that one comes sooner. */
const FIRST_POLL_MS = 1_000
const TYPING_MS = 150

const reports = new History()
const charts = new Charts()
const filters = [...document.querySelectorAll('input')]

let timer = 0
let isPolling = false
let isPaused = false
/** @type {number | undefined} */
let answeredAtMs
let shownPlace = place()

/** @param {number} delayMs */
function schedule(delayMs) {
  clearTimeout(timer)
  timer = window.setTimeout(poll, delayMs)
}

/** One request is under way at most. A hidden page makes none. */
async function poll() {
  if (isPolling) return
  isPolling = true
  const [query, isFirst] = [place().toString(), answeredAtMs === undefined]
  const isCurrent = () => query === place().toString()
  try {
    await fetchReport(query).then(
      report => isCurrent() && showReport(report),
      error => showUnreachable(error, answeredAtMs),
    )
  } finally {
    isPolling = false
    showPause()
    if (!isCurrent()) schedule(0)
    else if (!isPaused && !document.hidden) schedule(isFirst ? FIRST_POLL_MS : POLL_MS)
  }
}

/** @param {Report} report */
function showReport(report) {
  answeredAtMs = Date.now()
  const { recent, long } = reports.add(report)
  showSummary(report)
  // A node that is still starting has nothing to show, and zeros would mislead.
  byId('figures').hidden = report.brokers.count === 0 && !report.node.isReady
  byId('figures').classList.toggle('controller', !report.node.isBroker)
  charts.add(recent, answeredAtMs)
  showBrokers(report)
  showMoves(report)
  showCores(recent)
  showDisks(recent, long)
  showTopics(recent)
  showGroups(long)
  followWithFocus()
}

/** The focus goes to a topic or group that has been opened, and to its list once it is closed. */
function followWithFocus() {
  const [before, after] = [shownPlace, place()]
  shownPlace = after
  for (const kind of ['topic', 'group'].filter(kind => before.get(kind) !== after.get(kind))) {
    const target = after.has(kind) ? byId(kind) : byId(`${kind}s`).querySelector('a')
    target?.focus()
  }
}

function showPause() {
  const since = answeredAtMs === undefined ? '' : ` at ${timeOfDay(answeredAtMs)}`
  show('pause', isPaused ? `Paused${since} · Resume` : 'Pause')
  byId('pause').classList.toggle('warning', isPaused)
}

function followAddress() {
  for (const input of filters) input.value = place().get(`${input.name}.filter`) ?? ''
  schedule(0)
}

for (const input of filters) {
  input.addEventListener('input', () => {
    history.replaceState(null, '', href({ [`${input.name}.filter`]: input.value, [`${input.name}.page`]: null }))
    schedule(TYPING_MS)
  })
}
byId('pause').addEventListener('click', () => {
  isPaused = !isPaused
  showPause()
  if (isPaused) clearTimeout(timer)
  else schedule(0)
})
document.addEventListener('visibilitychange', () => document.hidden || isPaused || schedule(0))
addEventListener('hashchange', followAddress)
followAddress()
