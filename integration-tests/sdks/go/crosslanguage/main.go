// Sends words through a Java transform that keys them, and groups them in Go.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"reflect"
	"sort"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/testing/passert"
)

var expansionService = flag.String("expansion_service", "", "The service of the Java test project.")

func describe(initial string, next func(*string) bool) string {
	var word string
	var words []string
	for next(&word) {
		words = append(words, word)
	}
	sort.Strings(words)
	return fmt.Sprint(initial, words)
}

func init() {
	register.Function2x1(describe)
	register.Iter1[string]()
}

func main() {
	flag.Parse()
	beam.Init()
	pipeline, scope := beam.NewPipelineWithRoot()
	text := typex.New(reflect.TypeFor[string]())
	payload := beam.CrossLanguagePayload(struct {
		Letters int64 `beam:"letters"`
	}{1})
	keyed := beam.CrossLanguage(scope, "gantry:initials:v1", payload, *expansionService,
		beam.UnnamedInput(beam.Create(scope, "ab", "b", "ac")), beam.UnnamedOutput(typex.NewKV(text, text)))
	groups := beam.GroupByKey(scope, keyed[beam.UnnamedOutputTag()])
	passert.Equals(scope, beam.ParDo(scope, describe, groups), "a[ab ac]", "b[b]")
	if _, err := universal.Execute(context.Background(), pipeline); err != nil {
		log.Fatal(err)
	}
}
