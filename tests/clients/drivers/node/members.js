// kafkajs as a member of a group.
'use strict'

const fs = require('node:fs')
const readline = require('node:readline')
const { Kafka, logLevel } = require('kafkajs')

async function serveMembers(brokers) {
  const leave = new Map()
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [step, name, groupId, topic, , sessionMs] = line.split(' ')
    if (step === 'join') leave.set(name, join(brokers, name, groupId, topic, Number(sessionMs)))
    else (await leave.get(name))()
  }
}

// Gives the function that makes the member leave.
async function join(brokers, name, groupId, topic, sessionTimeout) {
  const report = (...words) => fs.writeSync(process.stdout.fd, `${name} ${words.join(' ')}\n`)
  let owned = []
  const revoke = () => report('revoked', ...owned.splice(0))

  // kafkajs has no event for every way of giving partitions up, but logs what makes it do so before it acts.
  const logCreator = () => entry => {
    if (/re-joining|^Crash/.test(entry.log.message)) revoke()
    if (entry.level === logLevel.ERROR) console.error(name, JSON.stringify(entry.log))
  }
  const kafka = new Kafka({ brokers, logLevel: logLevel.WARN, logCreator })
  const consumer = kafka.consumer({ groupId, sessionTimeout, heartbeatInterval: 200, maxWaitTimeInMs: 200 })
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    owned = (payload.memberAssignment[topic] ?? []).map(index => `${topic}:${index}`)
    report('assigned', ...owned)
  })

  let isLeaving = false
  const eachBatch = async ({ batch, resolveOffset }) => {
    for (const { offset } of isLeaving ? [] : batch.messages) {
      report('read', `${topic}:${batch.partition}`, offset)
      resolveOffset(offset)
    }
  }
  await consumer.connect()
  await consumer.subscribe({ topics: [topic], fromBeginning: true })
  await consumer.run({ eachBatch, eachBatchAutoResolve: false })

  return async () => {
    isLeaving = true
    revoke()
    await consumer.disconnect()
    report('left')
  }
}

module.exports = { serveMembers }
