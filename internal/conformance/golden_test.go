package conformance

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/redlatch/redlatch/internal/rig"
)

// httplock's tests read every golden record. These are the ones whose requests or answers an adapter could translate wrongly.
func TestGoldenRecordsReplayInEveryFramework(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		s.UseDefaultPrefix()
		for name, value := range s.ReadRecords("../../httplock/testdata/records-e031fdb.txt") {
			s.OK(s.Redis.Set(bg, name, value, time.Hour).Err())
		}
		router := s.Router("/o/{id}", rig.Done, rig.Idempotent("shop:{id}"))
		url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Vary", "Origin")
			w.Header().Set("X-Default", "1")
			router.ServeHTTP(w, r)
		})) + "/o/"
		const key = `Idempotency-Key: "k {1}"`
		s.Replayed(s.Post(url+"form?z=1&a=%20", "z=1&a=5+6", rig.IsForm, key), 200, "5 6")
		s.Replayed(s.Post(url+"multipart", rig.FormData("a=5"), rig.IsFormData, key), 200, "5")
		s.Replayed(s.Post(url+"bytes", "\x00\xff\n", "Content-Type: application/octet-stream", key), 200, "\x00\xff\n")
		s.Replayed(s.Post(url+"a%20b:%C3%A9", "", rig.IsJSON, key), 200, "")
		got := s.Post(url+"added-headers", "{}", rig.IsJSON, key)
		s.Replayed(got, 200, "")
		rig.Equal(s, fmt.Sprint(got.Header["Vary"], got.Header["X-Default"]), "[Origin Accept] []")
	})
}
