# Sums the prices in orders.csv by city, and writes them to totals.json-*.
pipeline:
  type: chain
  transforms:
    - type: ReadFromCsv
      config: { path: orders.csv }
    - type: Filter
      config: { language: python, keep: "price > 0" }
    - type: Combine
      config:
        group_by: city
        combine: { price: sum }
    - type: WriteToJson
      config: { path: totals.json }
