// Drives kafkajs's producer and admin client. tests/clients/driver describes the commands.
'use strict'

const fs = require('node:fs')
const { CompressionTypes, Kafka, Partitioners, logLevel } = require('kafkajs')

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }
const RECORDS_PER_REQUEST = 100

const [bootstrap, command, ...args] = process.argv.slice(2)
const kafka = new Kafka({
  brokers: [bootstrap],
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

function decode(field) {
  return field === 'null' ? null : Buffer.from(field.slice(1), 'hex')
}

commands[command](...args)
