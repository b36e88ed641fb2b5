package ginlock_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/ginlock"
)

// newLocker stands for core.New(redis.NewClient(...)).
func newLocker() (locker *core.Locker, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	if locker, err = core.New(server.Client()); err != nil {
		log.Fatal(err)
	}
	return locker, func() { _, _ = locker.Close(), server.Close() }
}

func ExampleLock() {
	locker, stop := newLocker()
	defer stop()

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/orders/:id/pay", ginlock.Lock(locker, "order:{id}"), func(c *gin.Context) {
		c.String(http.StatusOK, "paid")
	})

	w := httptest.NewRecorder()
	r.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders/42/pay", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 paid
}

func ExampleIdempotent() {
	locker, stop := newLocker()
	defer stop()

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/payments", ginlock.Idempotent(locker, "account:{header:X-Account}"), func(c *gin.Context) {
		fmt.Println("charging")
		c.String(http.StatusCreated, "receipt 1")
	})

	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/payments", nil)
		request.Header.Set("X-Account", "ann")
		request.Header.Set("Idempotency-Key", "8e03978e")
		r.ServeHTTP(w, request)
		fmt.Println(w.Body)
	}
	// Output:
	// charging
	// receipt 1
	// receipt 1
}

// A redelivery is answered without the handler. In production, check the signature first.
func ExampleOnce() {
	locker, stop := newLocker()
	defer stop()

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/github", ginlock.Once(locker, "github:{header:X-GitHub-Delivery}"), func(c *gin.Context) {
		fmt.Println("building for", c.GetHeader("X-GitHub-Delivery"))
		c.Status(http.StatusAccepted)
	})

	for _, delivery := range []string{"72d3162e", "72d3162e", "9b1f04c7"} {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/github", nil)
		request.Header.Set("X-GitHub-Delivery", delivery)
		r.ServeHTTP(w, request)
		fmt.Println(w.Code)
	}
	// Output:
	// building for 72d3162e
	// 202
	// 202
	// building for 9b1f04c7
	// 202
}

// The lock is named after a field of the claims that authentication has stored.
func ExampleWithVar() {
	locker, stop := newLocker()
	defer stop()

	type Claims struct{ Tenant string }
	authenticate := func(c *gin.Context) { c.Set("claims", Claims{"acme"}) }
	tenant := ginlock.WithVar("tenant", func(c *gin.Context) (string, error) { return c.MustGet("claims").(Claims).Tenant, nil })

	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.POST("/imports", authenticate, ginlock.Lock(locker, "import:{var:tenant}", tenant), func(c *gin.Context) {
		_, held := locker.Enclosing(c.Request.Context(), "import:acme")
		fmt.Println("held:", held)
	})

	r.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/imports", nil))
	// Output: held: true
}
