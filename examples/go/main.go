// Counts the words of --input into the file --output.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"regexp"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/io/filesystem/local"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/textio"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/universal"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"
)

var (
	input  = flag.String("input", "", "The text to read.")
	output = flag.String("output", "", "The file to write.")
	word   = regexp.MustCompile(`[\w']+`)
)

func split(line string, emit func(string)) {
	for _, found := range word.FindAllString(line, -1) {
		emit(found)
	}
}

func format(word string, count int) string {
	return fmt.Sprintf("%s: %d", word, count)
}

func init() {
	register.Function2x0(split)
	register.Function2x1(format)
	register.Emitter1[string]()
}

func main() {
	flag.Parse()
	beam.Init()
	pipeline, scope := beam.NewPipelineWithRoot()
	counts := stats.Count(scope, beam.ParDo(scope, split, textio.Read(scope, *input)))
	textio.Write(scope, *output, beam.ParDo(scope, format, counts))
	if _, err := universal.Execute(context.Background(), pipeline); err != nil {
		log.Fatal(err)
	}
}
