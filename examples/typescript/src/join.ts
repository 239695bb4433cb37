// Prints what each customer has spent.
import "./polyfill";
import { P, coGroupBy, create, withName } from "apache-beam";
import { run } from "./run";

const CUSTOMERS = [
  { id: 1, city: "Oslo" },
  { id: 2, city: "Lima" },
  { id: 3, city: "Pune" },
];
const ORDERS = [
  { id: 1, price: 5 },
  { id: 2, price: 7 },
  { id: 1, price: 11 },
];

function printTotal({ values }: { values: Record<string, Iterable<Record<string, any>>> }): void {
  const [{ city }] = values.customers;
  console.log(`${city}: ${[...values.orders].reduce((sum, order) => sum + order.price, 0)}`);
}

run((root) => {
  const customers = root.apply(withName("customers", create(CUSTOMERS)));
  const orders = root.apply(withName("orders", create(ORDERS)));
  P({ customers, orders }).apply(coGroupBy("id")).map(printTotal);
});
