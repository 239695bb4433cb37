package main

import (
	"context"
	"math/rand"
	"os"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
)

const parts = 16

var noise = make([]byte, 1<<20+10)

// Each gives the second, key and value of the nth of count elements.
var kinds = map[string]func(n, count int64) (int64, int64, int64){
	"many_keys": func(n, count int64) (int64, int64, int64) { return 0, n * 7919 % (count / 3), n },
	"hot_key":   func(n, _ int64) (int64, int64, int64) { return 0, n % 2 * (n/6 + 1), n },
	"orders":    func(n, count int64) (int64, int64, int64) { return 0, n % (count / 10), n % 7 },
	"customers": func(n, _ int64) (int64, int64, int64) { return 0, n, n % 50 },
	"table":     func(n, _ int64) (int64, int64, int64) { return 0, n, n % 7 },
	"combine":   func(n, _ int64) (int64, int64, int64) { return 0, n % 10_000, n % 7 },
	"sliding":   func(n, _ int64) (int64, int64, int64) { return n / 1000, n % 100, 1 },
	"state":     func(n, count int64) (int64, int64, int64) { return 0, n % (count / 30), 1 },
	"auctions":  func(n, _ int64) (int64, int64, int64) { return n / 1000, n * n % 1000, n*7919%1000 + n/1000 },
	"sessions": func(n, count int64) (int64, int64, int64) {
		users := count / 100
		return n/users/10*600 + n/users%10*5, n % users, 1
	},
}

type generate struct {
	Kind  string
	Count int64
}

func (g *generate) ProcessElement(first int64, emit func(beam.EventTime, int64, int64)) {
	element := kinds[g.Kind]
	for n := first; n < g.Count; n += parts {
		second, key, value := element(n, g.Count)
		emit(beam.EventTime(second*1000), key, value)
	}
}

func toRecord(key, n int64) (int64, []byte) { return key, noise[n%65_000:][:90] }
func toBlob(_, _ int64) []byte              { return noise }
func length(blob []byte) int64              { return int64(len(blob)) }
func increment(n int64) int64               { return n + 1 }
func withOne(n int64) (int64, int64)        { return n, 1 }
func multiply(key, value int64) int64       { return key * value }
func squareValue(_, value int64) int64      { return value * value }

func sum(next func(*int64) bool) (total int64) {
	for value := int64(0); next(&value); {
		total += value
	}
	return total
}

func squareSum(key int64, next func(*int64) bool) int64 { return squareValue(key, sum(next)) }

func spent(_ int64, amounts, regions func(*int64) bool) (int64, int64) {
	return sum(regions), sum(amounts)
}

func squareBytes(_ int64, next func(*[]byte) bool) int64 {
	var bytes int64
	for value := []byte(nil); next(&value); {
		bytes += length(value)
	}
	return bytes * bytes
}

type countUntilTimer struct {
	Count state.Value[int64]
	End   timers.EventTime
}

func (c *countUntilTimer) ProcessElement(cells state.Provider, clock timers.Provider, _, value int64, _ func(int64)) error {
	before, _, err := c.Count.Read(cells)
	if err != nil {
		return err
	}
	c.End.Set(clock, time.Unix(1, 0))
	return c.Count.Write(cells, before+value)
}

func (c *countUntilTimer) OnTimer(_ context.Context, cells state.Provider, _ timers.Provider, _ int64, _ timers.Context, emit func(int64)) error {
	count, _, err := c.Count.Read(cells)
	emit(count * count)
	return err
}

type lookUp struct{ table map[int64]int64 }

func (l *lookUp) ProcessElement(key, _ int64, next func(*int64, *int64) bool) int64 {
	if l.table == nil {
		l.table = map[int64]int64{}
		for known, value := int64(0), int64(0); next(&known, &value); {
			l.table[known] = value
		}
	}
	return l.table[key]
}

type spin struct{ Size int64 }

func (s *spin) ProcessElement(rank int64) (total int64) {
	for step := range s.Size / (rank + 10) {
		total += step % 7
	}
	return total
}

type report struct{ File string }

func (r *report) ProcessElement(total int64) error {
	return os.WriteFile(r.File, []byte(strconv.FormatInt(total, 10)), 0o600)
}

func init() {
	rand.New(rand.NewSource(0)).Read(noise)
	register.DoFn2x0[int64, func(beam.EventTime, int64, int64)](&generate{})
	register.DoFn5x1[state.Provider, timers.Provider, int64, int64, func(int64), error](&countUntilTimer{})
	register.DoFn3x1[int64, int64, func(*int64, *int64) bool, int64](&lookUp{})
	register.DoFn1x1[int64, int64](&spin{})
	register.DoFn1x1[int64, error](&report{})
	register.Function1x1(increment)
	register.Function1x1(length)
	register.Function1x2(withOne)
	register.Function2x1(multiply)
	register.Function2x1(squareBytes)
	register.Function2x1(squareSum)
	register.Function2x1(squareValue)
	register.Function2x1(toBlob)
	register.Function2x2(toRecord)
	register.Function3x2(spent)
	register.Emitter1[int64]()
	register.Emitter3[beam.EventTime, int64, int64]()
	register.Iter1[int64]()
	register.Iter1[[]byte]()
	register.Iter2[int64, int64]()
}
