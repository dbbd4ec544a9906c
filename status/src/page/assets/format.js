// Figures as text. One that is not known is a dash.

/** @typedef {number | null | undefined} Figure */

export const UNKNOWN = '–'

const GROUPED = new Intl.NumberFormat('en', { maximumFractionDigits: 0 })
const SHORT = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 })

/** @param {Figure} figure */
export const count = figure => (figure == null ? UNKNOWN : GROUPED.format(figure))

/** @param {Figure} figure */
export const rate = figure => scaled(figure, ['/s', 'k/s', 'M/s'])

/** @param {Figure} figure */
export const bytes = figure => scaled(figure, [' B', ' kB', ' MB', ' GB', ' TB', ' PB'])

/** @param {Figure} figure */
export const byteRate = figure => scaled(figure, [' B/s', ' kB/s', ' MB/s', ' GB/s'])

/** @param {Figure} figure */
export const microseconds = figure => scaled(figure, [' µs', ' ms', ' s'])

/** @param {number} share */
export const percent = share => `${Math.round(share * 100)}%`

/**
 * @param {number} figure
 * @param {string} noun
 */
export const counted = (figure, noun) => `${count(figure)} ${noun}${figure === 1 ? '' : 's'}`

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.round(ms / 1000)
  const minutes = Math.floor(seconds / 60)
  const hours = Math.floor(minutes / 60)
  if (seconds < 120) return `${seconds} s`
  if (minutes < 120) return `${minutes} min`
  return hours < 48 ? `${hours} h` : `${Math.floor(hours / 24)} days`
}

/** @param {number} ms Since 1970. */
export const timeOfDay = ms => new Date(ms).toLocaleTimeString('en', { hourCycle: 'h23' })

/**
 * @param {Figure} figure
 * @param {string[]} units Each is a thousand times the one before.
 */
function scaled(figure, units) {
  if (figure == null) return UNKNOWN
  let place = 0
  while (figure / 1000 ** place >= 999.5 && place < units.length - 1) place++
  const value = place === 0 ? Math.round(figure * 10) / 10 : figure / 1000 ** place
  return `${SHORT.format(value)}${units[place]}`
}
