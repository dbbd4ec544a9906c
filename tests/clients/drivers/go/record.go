// Records as lines of text.

package main

import (
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
)

type record struct {
	topic      string
	partition  int32
	offset     int64
	timestamp  time.Time
	key, value []byte
	headers    []header
}

type header struct {
	name  string
	value []byte
}

func readRecords() (records []record) {
	for line := range strings.Lines(string(must(io.ReadAll(os.Stdin)))) {
		records = append(records, parseRecord(strings.Fields(line)))
	}
	return records
}

func parseRecord(fields []string) record {
	r := record{
		topic:     fields[0],
		partition: int32(must(strconv.Atoi(fields[1]))),
		timestamp: time.UnixMilli(must(strconv.ParseInt(fields[3], 10, 64))),
		key:       decode(fields[4]),
		value:     decode(fields[5]),
	}
	for i := 6; i < len(fields); i += 2 {
		r.headers = append(r.headers, header{fields[i], decode(fields[i+1])})
	}
	return r
}

func (r record) print() {
	fields := []any{r.topic, r.partition, r.offset, r.timestamp.UnixMilli(), encode(r.key), encode(r.value)}
	for _, h := range r.headers {
		fields = append(fields, h.name, encode(h.value))
	}
	fmt.Println(fields...)
}

func decode(field string) []byte {
	if field == "null" {
		return nil
	}
	return must(hex.DecodeString(field[1:]))
}

func encode(bytes []byte) string {
	if bytes == nil {
		return "null"
	}
	return "x" + hex.EncodeToString(bytes)
}
