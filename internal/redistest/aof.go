package redistest

import (
	"fmt"
	"os"
	"path/filepath"
)

// MarkAOF notes where the append-only file ends now. The function that it returns
// is Restart without what was appended since, as after a power cut.
func (s *Server) MarkAOF() (restart func() error, err error) {
	path := filepath.Join(s.dir, "appendonly.aof") // before Redis 7
	if parts, _ := filepath.Glob(filepath.Join(s.dir, "appendonlydir", "*.incr.aof")); len(parts) > 0 {
		path = parts[len(parts)-1]
	}
	file, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("the server has no append-only file: %w", err)
	}
	return func() error {
		s.Kill()
		if err := os.Truncate(path, file.Size()); err != nil {
			return err
		}
		return s.Restart()
	}, nil
}
