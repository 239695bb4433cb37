// Beam's SDK calls util.isPrimitive as it loads, which Node.js 23 removed. Import this before it.
import util from "node:util";

Object.assign(util, { isPrimitive: (value: unknown) => value !== Object(value) });
