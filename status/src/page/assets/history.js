// Makes rates and percentiles of the counters in successive reports.

/** @import { Report } from './api.js' */

/** Reports that are closer than this say too little of a rate. */
const INTERVAL_MS_MIN = 900
const KEPT_MS = 30_000

/** The reports of one process, of the last half minute. */
export class History {
  /** @type {Report[]} */
  #reports = []

  /** @param {Report} report */
  add(report) {
    const { startedAtMs, uptimeMs } = report.node
    this.#reports = this.#reports.filter(
      ({ node }) => node.startedAtMs === startedAtMs && node.uptimeMs > uptimeMs - KEPT_MS,
    )
    const earlier = this.#reports.filter(({ node }) => node.uptimeMs <= uptimeMs - INTERVAL_MS_MIN)
    this.#reports.push(report)
    return { recent: new Interval(earlier.at(-1), report), long: new Interval(earlier[0], report) }
  }
}

/** What happened between two reports. A figure is null if either lacks it, or it has been reset. */
export class Interval {
  /**
   * @param {Report | undefined} before
   * @param {Report} after
   */
  constructor(before, after) {
    this.before = before
    this.after = after
  }

  /** @param {(report: Report) => number | undefined} counter */
  growth(counter) {
    const growth = (counter(this.after) ?? NaN) - ((this.before && counter(this.before)) ?? NaN)
    return growth >= 0 ? growth : null
  }

  /** @param {(report: Report) => number | undefined} counter */
  perSecond(counter) {
    const [growth, ms] = [this.growth(counter), this.growth(report => report.node.uptimeMs)]
    return growth === null || !ms ? null : (growth * 1000) / ms
  }

  /**
   * In microseconds, estimated from a histogram's buckets as Prometheus does.
   * @param {number} share
   * @param {(report: Report) => number[] | undefined} histogram
   */
  percentile(share, histogram) {
    const counts = (histogram(this.after) ?? []).map(
      (_, bucket) => this.growth(report => histogram(report)?.[bucket]) ?? 0,
    )
    let rank = share * counts.reduce((sum, count) => sum + count, 0)
    for (const [bucket, count] of counts.entries()) {
      if (count > 0 && count >= rank) {
        const low = this.after.boundsUs[bucket - 1] ?? 0
        const high = this.after.boundsUs[bucket] ?? low
        return low + ((high - low) * rank) / count
      }
      rank -= count
    }
    return null
  }
}
