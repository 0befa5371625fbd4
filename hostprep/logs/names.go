package logs

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// These names are a format: every later release must understand them. An
// archive passes through the three stages in order, and then gets its number.
const (
	logSuffix = ".log"

	stageWriting = ".writing"   // incomplete; the log still has all of it
	stageCopied  = ".copied.gz" // complete; the log may still have it too
	stageMoved   = ".moved.gz"  // complete, and gone from the log

	numberDigits = 10
	lastNumber   = 9_999_999_999
	// lastForeignNumber is the highest number that counts on a file of another owner. Otherwise
	// QEMU's user could stop the rotation by planting the last number.
	lastForeignNumber = 999_999_999

	// longestStem leaves room for an archive's number in a file name of 255 bytes.
	longestStem = unix.NAME_MAX - len(".0123456789.gz")
	keptOfName  = 200
)

// stem returns how the names of a log's archives start: with its own name, or a short form if that is too long.
func stem(log string) string {
	if len(log) <= longestStem {
		return log
	}
	sum := sha256.Sum256([]byte(log))
	return fmt.Sprintf("%s~%x%s", strings.ToValidUTF8(log[:keptOfName], ""), sum[:8], logSuffix)
}

func archiveName(log string, number int64) string {
	return fmt.Sprintf("%s.%0*d.gz", log, numberDigits, number)
}

// A fileKind is what a name in a log directory stands for.
type fileKind int

const (
	otherFile fileKind = iota
	logFile
	stagedFile
	archiveFile
)

// classify returns the log to which a name belongs and, for an archive, its
// number. Those of logrotate and virtlogd have fewer digits, and are other files.
func classify(name string) (log string, kind fileKind, number int64) {
	at := strings.LastIndex(name, logSuffix)
	if at < 1 {
		return "", otherFile, 0
	}
	log, rest := name[:at+len(logSuffix)], name[at+len(logSuffix):]
	switch rest {
	case "":
		return log, logFile, 0
	case stageWriting, stageCopied, stageMoved:
		return log, stagedFile, 0
	}
	number, err := strconv.ParseInt(strings.TrimSuffix(rest[1:], ".gz"), 10, 64)
	if err != nil || number < 1 || number > lastNumber || name != archiveName(log, number) {
		return "", otherFile, 0
	}
	return log, archiveFile, number
}

func regular(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFREG }

// isArchive distinguishes an archive from a link or a special file that was planted under its name. The number of
// an archive in one of its stages is 0. The owner proves little, since `chown -R` changes it.
func isArchive(st *unix.Stat_t, number int64) bool {
	return regular(st) && st.Nlink == 1 && (number <= lastForeignNumber || st.Uid == 0 || int(st.Uid) == os.Geteuid())
}

// onDisk is the size of a file without its holes, and without blocks that were allocated ahead.
func onDisk(st *unix.Stat_t) int64 { return min(st.Size, st.Blocks*512) }
