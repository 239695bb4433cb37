// The shapes of bench/catalog.py in Go. Arguments: FLAGS SHAPE SIZE FILE.
package main

import (
	"context"
	"flag"
	"log"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"
)

func upTo(s beam.Scope, count int64) beam.PCollection {
	numbers := make([]int64, count)
	for n := range count {
		numbers[n] = n
	}
	return beam.Reshuffle(s, beam.CreateList(s, numbers))
}

func build(s beam.Scope, shape string, size int64) beam.PCollection {
	pairs := func(kind string, count int64) beam.PCollection {
		return beam.ParDo(s, &generate{Kind: kind, Count: count}, upTo(s, parts))
	}
	switch shape {
	case "many_keys", "hot_key":
		return beam.ParDo(s, squareBytes, beam.GroupByKey(s, beam.ParDo(s, toRecord, pairs(shape, size))))
	case "join":
		joined := beam.CoGroupByKey(s, pairs("orders", size), pairs("customers", size/10))
		return beam.ParDo(s, multiply, stats.SumPerKey(s, beam.ParDo(s, spent, joined)))
	case "combine":
		return beam.ParDo(s, multiply, stats.SumPerKey(s, pairs(shape, size)))
	case "sessions":
		clicks := beam.WindowInto(s, window.NewSessions(time.Minute), pairs(shape, size))
		return beam.ParDo(s, squareSum, beam.GroupByKey(s, clicks))
	case "sliding":
		events := beam.WindowInto(s, window.NewSlidingWindows(10*time.Second, time.Minute), pairs(shape, size))
		return beam.ParDo(s, squareValue, stats.SumPerKey(s, events))
	case "state":
		counter := &countUntilTimer{Count: state.MakeValueState[int64]("count"), End: timers.InEventTime("end")}
		return beam.ParDo(s, counter, pairs(shape, size))
	case "side_input":
		return beam.ParDo(s, &lookUp{}, pairs("orders", size), beam.SideInput{Input: pairs("table", size/10)})
	case "stages":
		numbers := beam.DropValue(s, pairs("table", size))
		for range 100 {
			numbers = beam.Reshuffle(s, beam.ParDo(s, increment, numbers))
		}
		return numbers
	case "skew":
		return beam.ParDo(s, &spin{Size: size}, upTo(s, 200))
	case "large_elements":
		return beam.ParDo(s, length, beam.Reshuffle(s, beam.ParDo(s, toBlob, pairs("table", size))))
	case "auctions":
		bids := pairs(shape, size)
		recent := beam.WindowInto(s, window.NewSlidingWindows(5*time.Second, 10*time.Second), beam.DropValue(s, bids))
		hottest := stats.Max(s, beam.DropKey(s, stats.SumPerKey(s, beam.ParDo(s, withOne, recent))))
		highest := stats.Max(s, beam.WindowInto(s, window.NewFixedWindows(10*time.Second), beam.DropKey(s, bids)))
		return beam.Flatten(s, inOneWindow(s, hottest), inOneWindow(s, highest))
	}
	panic("no such shape: " + shape)
}

func inOneWindow(s beam.Scope, numbers beam.PCollection) beam.PCollection {
	return beam.WindowInto(s, window.NewGlobalWindows(), numbers)
}

func main() {
	flag.Parse()
	beam.Init()
	size, err := strconv.ParseInt(flag.Arg(1), 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	pipeline, s := beam.NewPipelineWithRoot()
	beam.ParDo0(s, &report{File: flag.Arg(2)}, stats.Sum(s, inOneWindow(s, build(s, flag.Arg(0), size))))
	if _, err := universal.Execute(context.Background(), pipeline); err != nil {
		log.Fatal(err)
	}
}
