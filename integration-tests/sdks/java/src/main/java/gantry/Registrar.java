package gantry;

import java.util.Map;
import org.apache.beam.sdk.expansion.ExternalTransformRegistrar;
import org.apache.beam.sdk.extensions.sql.SqlTransform;
import org.apache.beam.sdk.transforms.ExternalTransformBuilder;
import org.apache.beam.sdk.transforms.PTransform;
import org.apache.beam.sdk.values.KV;
import org.apache.beam.sdk.values.PCollection;
import org.apache.beam.sdk.values.PInput;
import org.apache.beam.sdk.values.Row;

/** Offers Initials, and Beam SQL under the URN that Python's SqlTransform asks for. */
public final class Registrar implements ExternalTransformRegistrar {
  @Override
  public Map<String, ExternalTransformBuilder<?, ?, ?>> knownBuilderInstances() {
    return Map.of("beam:external:java:sql:v1", new Sql(), "gantry:initials:v1", new Letters());
  }

  public static final class Sql implements ExternalTransformBuilder<Sql, PInput, PCollection<Row>> {
    private String query;

    public void setQuery(String query) {
      this.query = query;
    }

    public void setDialect(String unused) {}

    public void setDdl(String unused) {}

    @Override
    public PTransform<PInput, PCollection<Row>> buildExternal(Sql configured) {
      return SqlTransform.query(configured.query);
    }
  }

  public static final class Letters
      implements ExternalTransformBuilder<
          Letters, PCollection<String>, PCollection<KV<String, String>>> {
    private long letters;

    public void setLetters(Long letters) {
      this.letters = letters;
    }

    @Override
    public Initials buildExternal(Letters configured) {
      return new Initials(configured.letters);
    }
  }
}
