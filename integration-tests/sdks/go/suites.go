// Package sdks pins Beam's Go module, whose tests and programs run from the module cache.
package sdks

import _ "github.com/apache/beam/sdks/v2/go/test/integration/primitives"
