package httplock_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestDuplicatesOfASlowHandler(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		d := s.Door()
		url := s.Serve("/p", d.Handle, rig.Idempotent("s", httplock.WithTTL(time.Second))) + "/p"
		patient := s.Serve("/p", d.Handle, rig.Idempotent("s", httplock.WithWait(time.Hour), httplock.WithMaxWaiters(1))) + "/p"
		first := s.Start(bg, url, "", rig.Key)
		redistest.Receive(s, d.Entered)
		waiting := s.Start(bg, patient, "", rig.Key)
		for range 15 { // three leases
			time.Sleep(200 * time.Millisecond)
			s.Refused(s.Post(url, "", rig.Key), 409, "request_in_progress")
		}
		s.Refused(s.Post(url, "other", rig.Key), 422, "idempotency_key_reused")
		d.Open()
		s.Answered(<-first, 200, "done")
		s.Replayed(<-waiting, 200, "done")

		var retries []<-chan rig.Reply
		for range 10 {
			retries = append(retries, s.Start(bg, url, "", rig.Key), s.Start(bg, patient, "", rig.Key))
		}
		for _, retry := range retries {
			s.Replayed(<-retry, 200, "done")
		}
		rig.Equal(s, s.Runs.Load(), 1)
	})
}

func TestGoClientResendsOnADeadConnection(t *testing.T) {
	s := rig.Real(t)
	router := s.Router("/p", rig.Done, rig.Idempotent("s"))
	var once sync.Once
	url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/p" {
			once.Do(func() {
				router.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			})
		}
		router.ServeHTTP(w, r)
	}))
	s.Post(url+"/open-a-connection", "")
	s.Replayed(s.Post(url+"/p", "body", rig.Key), 200, "done")
	rig.Equal(s, s.Runs.Load(), 1)
}

func TestCompressedAnswerIsReplayedOnlyToThoseWhoCanReadIt(t *testing.T) {
	packed := rig.Gzipped(rig.Receipt)
	s := rig.Real(t)
	url := s.Serve("/p", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.WriteHeader(201)
		_, _ = io.WriteString(w, packed)
	}, rig.Idempotent("s")) + "/p"
	s.Answered(s.Post(url, "", rig.Key, "Accept-Encoding: gzip"), 201, packed)
	for _, accepted := range []string{"gzip", "br, GZIP;q=0.5", "*", "deflate;q=0 , gzip ; Q=1.0"} {
		s.Replayed(s.Post(url, "", rig.Key, "Accept-Encoding: "+accepted), 201, packed)
	}
	for _, accepted := range []string{"", "identity", "br", "gzip;q=0", "*, gzip;q=0.0", "*;q=0"} {
		rig.Equal(s, s.Refused(s.Post(url, "", rig.Key, "Accept-Encoding: "+accepted), 410, "response_gone").OriginalStatus, 201)
	}
	s.Refused(s.Post(url, "", rig.Key), 410, "response_gone")
	rig.Equal(s, s.Runs.Load(), 1)
}

func TestUnreadableRecordGets500(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/p", rig.Done, rig.Idempotent("s", httplock.WithRerun(), httplock.WithFailOpen(),
		httplock.WithFingerprint(func(*http.Request, []byte) ([]byte, error) { return nil, nil }))) + "/p"
	_, _, err := s.Locker.Once(bg, "s:k1", nil, func(context.Context) ([]byte, error) { return []byte("\x02later format"), nil })
	s.OK(err)
	s.Refused(s.Post(url, "", rig.Key), 500, "record_unreadable")
	s.Logged("stored answer is corrupt")
	s.OK(s.Redis.Set(bg, s.Keys()[0], "2 done", time.Hour).Err())
	s.Refused(s.Post(url, "", rig.Key), 500, "record_unreadable")
	s.Logged("Once record is corrupt")
	rig.Equal(s, s.Runs.Load(), 0)
}
