// Drives kafkajs. tests/clients/driver describes the commands.
'use strict'

const { randomUUID } = require('node:crypto')
const fs = require('node:fs')
const { CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs')
const { serveMembers } = require('./members')

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }
const RECORDS_PER_REQUEST = 100

const [bootstrap, command, ...args] = process.argv.slice(2)
const brokers = bootstrap.split(',')
const kafka = new Kafka({
  brokers,
  logLevel: logLevel.ERROR,
  logCreator: () => entry => console.error(entry.log),
})

const commands = {
  create: (partitions, ...names) =>
    connected(kafka.admin(), async admin => {
      const topics = names.map(topic => ({ topic, numPartitions: Number(partitions) }))
      if (!(await admin.createTopics({ topics }))) throw new Error('the topics exist already')
    }),

  delete: (...topics) => connected(kafka.admin(), admin => admin.deleteTopics({ topics })),

  list: () =>
    connected(kafka.admin(), async admin => {
      const { topics } = await admin.fetchTopicMetadata({ topics: await admin.listTopics() })
      for (const topic of topics) console.log(`${topic.name} ${topic.partitions.length}`)
    }),

  produce: codec => {
    const records = fs.readFileSync(0, 'utf8').trimEnd().split('\n').map(parse)
    const settings = { idempotent: true, createPartitioner: Partitioners.DefaultPartitioner }
    return connected(kafka.producer(settings), async producer => {
      while (records.length > 0) await send(producer, CODECS[codec], records.splice(0, RECORDS_PER_REQUEST))
    })
  },

  // kafkajs consumes only as a member of a group.
  consume: async (isolation, ...topics) => {
    const unread = await lastOffsets(topics)
    const settings = { groupId: randomUUID(), readUncommitted: isolation === 'read_uncommitted', maxWaitTimeInMs: 10 }
    await connected(kafka.consumer(settings), async consumer => {
      await consumer.subscribe({ topics, fromBeginning: true })
      await new Promise((resolve, reject) => {
        const eachMessage = async ({ topic, partition, message }) => {
          console.log(format(topic, partition, message))
          unread.delete(`${topic} ${partition} ${message.offset}`)
          if (unread.size === 0) resolve()
        }
        consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error))
        consumer.run({ eachMessage }).catch(reject)
      })
    })
  },

  members: () => serveMembers(brokers),
}

// "TOPIC PARTITION OFFSET" for each partition that holds records.
async function lastOffsets(topics) {
  const last = new Set()
  await connected(kafka.admin(), async admin => {
    for (const topic of topics) {
      for (const { partition, low, high } of await admin.fetchTopicOffsets(topic)) {
        if (low !== high) last.add(`${topic} ${partition} ${high - 1}`)
      }
    }
  })
  return last
}

async function send(producer, compression, records) {
  const topicMessages = records.map(record => ({ topic: record.topic, messages: [record] }))
  const answers = await producer.sendBatch({ compression, topicMessages })
  for (const { topic, partition } of records) {
    const answer = answers.find(it => it.topicName === topic && it.partition === partition)
    console.log(String(answer.baseOffset++))
  }
}

async function connected(client, use) {
  await client.connect()
  await use(client)
  await client.disconnect()
}

function parse(line) {
  const [topic, partition, , timestamp, key, value, ...rest] = line.split(' ')
  const headers = {}
  for (let i = 0; i < rest.length; i += 2) (headers[rest[i]] ??= []).push(decode(rest[i + 1]))
  return { topic, partition: Number(partition), timestamp, key: decode(key), value: decode(value), headers }
}

function format(topic, partition, { offset, timestamp, key, value, headers }) {
  const pairs = Object.entries(headers).flatMap(([name, all]) => [all].flat().map(one => `${name} ${encode(one)}`))
  return [topic, partition, offset, timestamp, encode(key), encode(value), ...pairs].join(' ')
}

function encode(bytes) {
  return bytes === null ? 'null' : `x${bytes.toString('hex')}`
}

function decode(field) {
  return field === 'null' ? null : Buffer.from(field.slice(1), 'hex')
}

commands[command](...args)
