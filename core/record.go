package core

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"strconv"
	"strings"
)

const (
	recordVersion = "1"
	uuidLen       = 36

	// nobody is the claim of a failed record that only keeps a fingerprint, because no
	// attempt has begun. Like a running record, it is written by record.lua.
	nobody = "00000000-0000-0000-0000-000000000000"

	stateRunning = "running"
	stateFailed  = "failed"
	stateDone    = "done"
)

var errRecord = errors.New("redlatch: the Once record is corrupt or of an unknown version")

// record is what Once keeps for a key. docs/storage.md has the format.
type record struct {
	state       string
	attempt     int
	fingerprint string
	claim       string // the UUID of the attempt's token
	result      []byte
}

func (r record) encode() string {
	var sum string
	if r.state == stateDone {
		sum = checksum(r.result)
	}
	return recordVersion + " " + r.state + " " + strconv.Itoa(r.attempt) + " " + r.fingerprint + " " + r.claim + "\n" + sum + string(r.result)
}

func decodeRecord(stored string) (record, error) {
	r, body, err := decodeHead(stored)
	if err != nil || r.state != stateDone {
		return r, err
	}
	if len(body) < 8 {
		return record{}, errRecord
	}
	r.result = []byte(body[8:])
	if body[:8] != checksum(r.result) {
		return record{}, errRecord
	}
	return r, nil
}

// decodeHead reads a record's first line, and so all but its result.
func decodeHead(stored string) (_ record, body string, _ error) {
	head, body, whole := strings.Cut(stored, "\n")
	fields := strings.SplitN(head, " ", 5)
	if !whole || len(fields) != 5 || fields[0] != recordVersion {
		return record{}, "", errRecord
	}
	attempt, _ := strconv.Atoi(fields[2])
	r := record{state: fields[1], attempt: attempt, fingerprint: fields[3], claim: fields[4]}
	known := r.state == stateRunning || r.state == stateFailed || r.state == stateDone
	if !known || attempt < 1 || strconv.Itoa(attempt) != fields[2] || !isHex(r.fingerprint, 64) ||
		len(r.claim) != uuidLen || !isHex(strings.ReplaceAll(r.claim, "-", ""), 32) {
		return record{}, "", errRecord
	}
	return r, body, nil
}

func checksum(result []byte) string {
	return hex.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(result)))
}

func isHex(s string, length int) bool {
	return len(s) == length && strings.Trim(s, "0123456789abcdef") == ""
}
