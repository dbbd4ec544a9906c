// This broker's throughput and latency, since the page was opened.

/** @import { Figure } from './format.js' */
/** @import { Interval } from './history.js' */
import { byId, h, show } from './dom.js'
import { byteRate, duration, microseconds, rate, timeOfDay } from './format.js'

/** @typedef {Record<string, number | null>} Values By the name of each line. */
/** @typedef {{atMs: number, charts: Values[]}} Sample */
/** @typedef {{title: string, format: (figure: Figure) => string, measure: (interval: Interval) => Values}} Chart */

const SPAN_MS_MIN = 60_000
const SPAN_MS_MAX = 600_000
/** Lines break where the page has not been polling. */
const GAP_MS_MAX = 8_000

/** @type {Chart[]} */
const CHARTS = [
  {
    title: 'Throughput',
    format: byteRate,
    measure: interval => ({
      in: interval.perSecond(it => it.traffic.bytesIn),
      out: interval.perSecond(it => it.traffic.bytesOut),
      replication: interval.perSecond(it => it.traffic.replicationBytes),
    }),
  },
  {
    title: 'Requests',
    format: rate,
    measure: interval => ({
      produce: interval.perSecond(it => it.requests.produces),
      fetch: interval.perSecond(it => it.requests.fetches),
      other: interval.perSecond(({ requests: it }) => it.all - it.produces - it.fetches),
    }),
  },
  {
    title: 'Produce latency',
    format: microseconds,
    measure: interval => ({
      p50: interval.percentile(0.5, it => it.requests.produceTimes),
      p99: interval.percentile(0.99, it => it.requests.produceTimes),
    }),
  },
  { title: 'Produce, mean time by stage', format: microseconds, measure: meanStageTimes },
]

export class Charts {
  /** @type {Sample[]} */
  #samples = []
  /** @type {number | null} How far along a plot the pointer is, from 0 to 1. */
  #pointer = null

  constructor() {
    byId('charts').addEventListener('pointermove', ({ target, clientX }) => {
      const plot = target instanceof Element && target.closest('.plot')?.getBoundingClientRect()
      this.#point(plot ? (clientX - plot.left) / plot.width : null)
    })
    byId('charts').addEventListener('pointerleave', () => this.#point(null))
  }

  /**
   * @param {Interval} interval
   * @param {number} atMs
   */
  add(interval, atMs) {
    this.#samples = this.#samples.filter(sample => sample.atMs > atMs - SPAN_MS_MAX)
    this.#samples.push({ atMs, charts: CHARTS.map(chart => chart.measure(interval)) })
    this.#show()
  }

  /** @param {number | null} pointer */
  #point(pointer) {
    this.#pointer = pointer
    this.#show()
  }

  #show() {
    const [samples, pointer] = [this.#samples, this.#pointer]
    const [first, last] = [samples[0], samples.at(-1)]
    if (!first || !last) return
    const spanMs = Math.max(last.atMs - first.atMs, SPAN_MS_MIN)
    /** @param {Sample} sample */
    const x = sample => 1 - (last.atMs - sample.atMs) / spanMs
    const pointed = pointer === null ? undefined : samples.find(sample => x(sample) >= pointer)
    const axis = [`${duration(spanMs)} ago`, pointed ? timeOfDay(pointed.atMs) : 'now']

    show('charts', CHARTS.map(({ title, format }, chart) => {
      const shown = (pointed ?? last).charts[chart] ?? {}
      const names = Object.keys(last.charts[chart] ?? {})
      const top = roundedUp(Math.max(...samples.flatMap(it => Object.values(it.charts[chart] ?? {}).map(Number))))
      const lines = names.map((name, place) => {
        const d = path(samples, x, sample => (sample.charts[chart]?.[name] ?? NaN) / top)
        return h(`path.line.series-${place}`, { d })
      })
      const cursor = pointed && h('path.cursor', { d: `M${x(pointed)} 0V1` })
      const plot = h('svg', { viewBox: '0 0 1 1', preserveAspectRatio: 'none' }, h('path.grid', { d: 'M0 0H1M0 .5H1M0 1H1' }), lines, cursor)
      const legend = names.map((name, place) =>
        h(`div.series-${place}`, {}, h('dt', {}, name), h('dd', {}, format(shown[name]))),
      )
      return h('figure', {},
        h('figcaption', {}, title),
        h('dl', {}, legend),
        h('div.plot', { 'aria-hidden': 'true' }, plot, h('span', {}, format(top))),
        h('div.axis', { 'aria-hidden': 'true' }, axis.map(text => h('span', {}, text))),
      )
    }))
  }
}

/** @param {Interval} interval */
function meanStageTimes(interval) {
  const produces = interval.growth(it => it.requests.produces)
  const means = interval.after.requests.produceStages.map(({ name }) => {
    const sumUs = interval.growth(it => it.requests.produceStages.find(stage => stage.name === name)?.sumUs)
    return [name, produces && sumUs !== null ? sumUs / produces : null]
  })
  return /** @type {Values} */ (Object.fromEntries(means))
}

/**
 * A line in the unit square. It breaks where `y` is not a number.
 * @param {Sample[]} samples
 * @param {(sample: Sample) => number} x
 * @param {(sample: Sample) => number} y
 */
function path(samples, x, y) {
  const steps = samples.map((sample, place) => {
    if (Number.isNaN(y(sample))) return ''
    const before = samples[place - 1]
    const point = `${x(sample).toFixed(4)} ${(1 - y(sample)).toFixed(4)}`
    const isJoined = before && !Number.isNaN(y(before)) && sample.atMs - before.atMs <= GAP_MS_MAX
    return isJoined ? `L${point}` : `M${point}h0`
  })
  return steps.join('')
}

/**
 * A round figure for the top of a plot, which leaves room for its label.
 * @param {number} highest
 */
function roundedUp(highest) {
  const least = Math.max(highest * 1.2, 10)
  const power = 10 ** Math.floor(Math.log10(least))
  return power * ([1, 2, 3, 4, 6, 8].find(step => step * power >= least) ?? 10)
}
