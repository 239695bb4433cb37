<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gantry</groupId>
  <artifactId>shapes</artifactId>
  <version>0</version>

  <properties>
    <beam.version>2.77.0</beam.version>
    <maven.compiler.release>25</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-core</artifactId><version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-runners-portability-java</artifactId><version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-runners-direct-java</artifactId><version>${beam.version}</version>
    </dependency>
    <dependency>
      <groupId>com.github.jbellis</groupId><artifactId>jamm</artifactId><version>0.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-jdk14</artifactId><version>2.0.20</version>
    </dependency>
  </dependencies>
</project>
