package main

import (
	"crypto/sha256"
	"errors"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

// lease is how long a crashed instance keeps its keys and accounts from the others.
const lease = 3 * time.Second

type wallet struct {
	db     *pgxpool.Pool
	locker *core.Locker
}

func routes(db *pgxpool.Pool, locker *core.Locker) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	w, r := wallet{db, locker}, gin.New()
	r.Use(gin.Recovery())
	r.GET("/ready", w.ready)

	wait, ttl, small := httplock.WithWait(10*time.Second), httplock.WithTTL(lease), httplock.WithMaxBody(4<<10)
	r.POST("/transfers",
		w.authenticate, // first, since a replay skips all that follows Idempotent
		// After a crash or a 503 the handler runs again. That is safe, because it asks the ledger.
		ginlock.Idempotent(locker, "transfer:{var:account}", httplock.WithRerun(), wait, ttl, small),
		ginlock.LockAll(locker, []string{"account:{var:account}", "account:{json:to}"}, wait, ttl, small),
		w.transfer)
	return r
}

func (w wallet) authenticate(c *gin.Context) {
	digest := sha256.Sum256([]byte(strings.TrimPrefix(c.GetHeader("Authorization"), "Bearer ")))
	var account string
	switch err := w.db.QueryRow(c.Request.Context(), `SELECT id FROM accounts WHERE token_sha256 = $1`, digest[:]).Scan(&account); {
	case errors.Is(err, pgx.ErrNoRows):
		c.AbortWithStatusJSON(http.StatusUnauthorized, gin.H{"error": "unknown token"})
	case err != nil:
		tryAgain(c, err)
	default:
		c.Set("account", account)
	}
}

func (w wallet) transfer(c *gin.Context) {
	// The request's context, not c: it is the one that ends if a lock is lost.
	ctx := c.Request.Context()
	var t transfer
	err := c.ShouldBindJSON(&t)
	t.From = c.GetString("account")
	if err != nil || t.Cents <= 0 || t.To == t.From || strings.ContainsRune(t.To, 0) {
		c.JSON(http.StatusBadRequest, gin.H{"error": `send {"to": another account, "cents": a whole number above 0}`})
		return
	}
	lock, _ := core.FromContext(ctx)
	fences := map[string]int64{}
	for _, account := range []string{t.From, t.To} {
		if fences[account], err = lock.FenceOf(ctx, core.Name("account", account)); err != nil {
			tryAgain(c, err)
			return
		}
	}

	booked, err := book(ctx, w.db, httplock.Key(ctx), t, fences)
	switch {
	case errors.Is(err, errNoAccount):
		c.JSON(http.StatusNotFound, gin.H{"error": err.Error()})
	case err != nil: // it may have been committed all the same; the retry will find out
		tryAgain(c, err)
	case booked.transfer != t: // Redis, which would have said so first, has forgotten the key
		c.JSON(http.StatusUnprocessableEntity, gin.H{"error": "the key was used before for another transfer"})
	default:
		httplock.Keep(ctx) // the ledger has it, so store the answer even if a lock is lost now
		status := http.StatusCreated
		if !booked.Paid {
			status = http.StatusPaymentRequired
		}
		c.JSON(status, booked)
	}
}

// ready is the readiness probe. A warning about Redis's settings holds for every instance,
// so it is no reason to take this one out of service.
func (w wallet) ready(c *gin.Context) {
	warnings, err := w.locker.Check(c.Request.Context())
	if err := errors.Join(err, w.db.Ping(c.Request.Context())); err != nil {
		tryAgain(c, err)
		return
	}
	c.JSON(http.StatusOK, gin.H{"warnings": warnings})
}

// tryAgain answers 503. That leaves the outcome unknown, and WithRerun lets the retry run.
func tryAgain(c *gin.Context, cause error) {
	log.Printf("%s: %q", c.FullPath(), cause)
	c.Header("Retry-After", "1")
	c.AbortWithStatusJSON(http.StatusServiceUnavailable, gin.H{"error": "try again"})
}
