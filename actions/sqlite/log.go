package sqlite

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/nodefsm/nodefsm/actions"
)

// The formats are at https://www.sqlite.org/walformat.html and in fileformat2.html#walformat.
const (
	// logMagic begins every write-ahead log. The next byte gives the order of its checksums' words.
	logMagic = "\x37\x7f\x06"

	logHeaderSize, frameHeaderSize, indexHeaderSize = 32, 24, 48
	indexVersion, maxPageSize                       = 3007000, 64 << 10
)

// commits is what a log's index knows of it.
type commits struct {
	frames uint32
	// salt changes whenever the log is begun again.
	salt []byte
}

// parseIndex returns the zero value unless the two copies of the header agree.
func parseIndex(index []byte) commits {
	if len(index) < 2*indexHeaderSize || !bytes.Equal(index[:indexHeaderSize], index[indexHeaderSize:2*indexHeaderSize]) ||
		binary.NativeEndian.Uint32(index) != indexVersion {
		return commits{}
	}
	return commits{frames: binary.NativeEndian.Uint32(index[16:]), salt: index[32:40]}
}

// checkLog finds a log that SQLite would pass over in silence, whole or from some frame on.
//
// A log that has lost its end looks like one that was never longer. But a program that dies
// leaves the index beside it, which counts each commit after that is in the log. The next
// to open the database makes the index anew, so this must come first.
func checkLog(file string) error {
	known := parseIndex(leftIndex(file))
	log, err := os.Open(file + "-wal")
	if errors.Is(err, fs.ErrNotExist) {
		return known.lostIf(true)
	} else if err != nil {
		return err
	}
	defer log.Close()
	frames := bufio.NewReader(log)
	switch start, err := frames.Peek(len(logMagic)); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case !bytes.HasPrefix([]byte(logMagic), start):
		return errNoLog
	case known.frames == 0:
		return nil
	}
	whole, err := known.areIn(frames)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	return known.lostIf(!whole)
}

func (c commits) lostIf(short bool) error {
	if short && c.frames > 0 {
		return actions.ErrShortLog
	}
	return nil
}

// areIn also holds of a log that has been begun again since the index was written to disk.
func (c commits) areIn(log io.Reader) (bool, error) {
	header := make([]byte, logHeaderSize)
	if _, err := io.ReadFull(log, header); err != nil {
		return false, err
	}
	sum := checksum{order: binary.LittleEndian}
	if header[3]&1 == 1 {
		sum.order = binary.BigEndian
	}
	pageSize := binary.BigEndian.Uint32(header[8:])
	if sum.add(header[:24]); !sum.is(header[24:]) || pageSize > maxPageSize {
		return false, nil
	} else if !bytes.Equal(header[16:24], c.salt) {
		return true, nil
	}
	frame := make([]byte, frameHeaderSize+pageSize)
	for range c.frames {
		if _, err := io.ReadFull(log, frame); err != nil {
			return false, err
		}
		sum.add(frame[:8])
		if sum.add(frame[frameHeaderSize:]); !bytes.Equal(frame[8:16], c.salt) || !sum.is(frame[16:]) {
			return false, nil
		}
	}
	return true, nil
}

// checksum runs on from the log's header through all its frames.
type checksum struct {
	order         binary.ByteOrder
	first, second uint32
}

func (c *checksum) add(data []byte) {
	for ; len(data) >= 8; data = data[8:] {
		c.first += c.order.Uint32(data) + c.second
		c.second += c.order.Uint32(data[4:]) + c.first
	}
}

func (c *checksum) is(stored []byte) bool {
	return c.first == binary.BigEndian.Uint32(stored) && c.second == binary.BigEndian.Uint32(stored[4:])
}
