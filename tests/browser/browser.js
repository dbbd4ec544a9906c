// Drives one page in headless Chromium. Each line of input is a command and its arguments as JSON,
// and gets one line of JSON in answer.

import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { createInterface } from 'node:readline'
import { chromium } from 'playwright-core'

const PATIENCE_MS = 120_000

const browser = await chromium.launch({
  executablePath: findChromium(),
  args: ['--disable-gpu', '--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*'],
  timeout: PATIENCE_MS,
})
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } })
page.setDefaultTimeout(PATIENCE_MS)

let origin = ''
/** @type {string[]} */
const faults = []
/** @type {Promise<string>[]} */
const bodies = []

page.on('pageerror', error => faults.push(error.message))
page.on('dialog', dialog => faults.push(`a dialog: ${dialog.message()}`))
page.on('request', request => request.url().startsWith(`${origin}/`) || faults.push(request.url()))
page.on('response', response => bodies.push(response.text().catch(() => '')))
page.on('console', message => {
  // The tests stop brokers on purpose.
  if (!/net::ERR_(CONNECTION|EMPTY_RESPONSE)/.test(message.text())) faults.push(message.text())
})

/** @type {Record<string, (...args: string[]) => unknown>} */
const commands = {
  open: async url => {
    origin = new URL(url).origin
    await page.goto(url)
  },
  resize: width => page.setViewportSize({ width: Number(width), height: 900 }),
  click: selector => page.click(selector),
  type: (selector, text) => page.fill(selector, text),
  press: async (...keys) => {
    for (const key of keys) await page.keyboard.press(key)
  },
  count: selector => page.locator(selector).count(),
  texts: async selector => {
    const texts = await page.locator(selector).filter({ visible: true }).allInnerTexts()
    return texts.map(text => text.replace(/\s+/g, ' ').trim())
  },
  overflows: () => page.evaluate(() => document.documentElement.scrollWidth > innerWidth),
  // Whether the page's policy would let a script turn a string into elements.
  takesMarkup: () => page.evaluate(() => (document.body.innerHTML = '<p>')).then(() => true, () => false),
  received: () => Promise.all(bodies),
  // Errors, violations of the policy, dialogs, and requests to any other origin.
  faults: () => faults,
}

for await (const line of createInterface({ input: process.stdin })) {
  const [name, args] = JSON.parse(line)
  const command = commands[name]
  if (!command) throw new Error(`no command is named ${name}`)
  console.log(JSON.stringify((await command(...args)) ?? null))
}
await browser.close()

function findChromium() {
  const directories = process.env.PATH?.split(delimiter) ?? []
  const names = ['chromium', 'chromium-browser', 'google-chrome']
  const path = names.flatMap(name => directories.map(it => join(it, name))).find(existsSync)
  if (!path) throw new Error('Chromium is not on PATH; use tests/run')
  return path
}
